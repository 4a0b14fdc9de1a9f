//go:build !unix

package main

func pauseSignals() <-chan bool { return nil }
