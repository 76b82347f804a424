//go:build !race

package sockets

func raceAfterRead(uintptr, []byte) {}
func raceBeforeWrite([]byte)        {}
