//! Parents processes, and holds their logs and the listening sockets.
