"""What sparse and dense solves share: the rank rule, failure policies and derivatives."""
