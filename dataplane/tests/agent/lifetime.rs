//! Every record of a flow lives as long as the flow does.
