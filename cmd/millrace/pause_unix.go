//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// pauseSignals yields true for SIGUSR1 and false for SIGUSR2.
func pauseSignals() <-chan bool {
	signals, paused := make(chan os.Signal, 2), make(chan bool)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGUSR2)
	go func() {
		for received := range signals {
			paused <- received == syscall.SIGUSR1
		}
	}()
	return paused
}
