//! Persistent contexts, the program cache and the buffer pool.
