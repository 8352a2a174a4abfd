"""Every import of Ray's private modules and protobufs."""
