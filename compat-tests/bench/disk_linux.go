package main

import "syscall"

// directSynced makes each write pass the page cache, and return as if fdatasync had followed it.
const directSynced = syscall.O_DIRECT | syscall.O_DSYNC
