//! One file a command. They only wire the parts together.
