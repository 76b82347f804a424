//go:build race

package sockets

import (
	"runtime"
	"syscall"
	"unsafe"
)

// The race detector sees nothing of a raw system call. These tell it what package syscall would:
// which bytes were touched, and that a write comes before a later read. That order is kept on a
// private variable of syscall's, which only a call that moves no byte can reach from here.

func raceAfterRead(fd uintptr, filled []byte) {
	runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(filled)), len(filled))
	_, _ = syscall.Read(int(fd), nil)
}

func raceBeforeWrite(p []byte) {
	runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(p)), len(p))
	_, _ = syscall.Write(-1, nil)
}
