//! Flows to pods on the forwarding node, which pass through its stack.
