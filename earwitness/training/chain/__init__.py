"""A real call's whole chain, from the room to the last codec. Nothing here sees a label."""
