"""One system whose rows are spread over the devices of a mesh axis.

The analysis runs on the hosts. Each process holds a `Strip` of consecutive rows, talks to its peers
through a `Communicator`, and cuts index tables for its own devices. All devices run one program, so
their tables are padded to one length. To read what runs on them, start with `solver.py`.
"""
