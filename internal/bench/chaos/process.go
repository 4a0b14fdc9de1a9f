//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/millrace/millrace/internal/local/localnats"
)

// process is a worker or the broker.
type process struct {
	name string
	// address is where it said that it listens.
	address string
	cmd     *exec.Cmd
	// ending is the signal that it was told to end by, or zero.
	ending atomic.Int32
	exited chan struct{}
}

// spawn returns once the process has logged what ready matches, whose group is its
// address. An exit that was not asked for, or not clean, fails the run.
func (w *world) spawn(ctx context.Context, name string, ready *regexp.Regexp, program string, args ...string) (*process, error) {
	log, err := os.Create(fmt.Sprintf("%s/%03d-%s.log", w.dir, len(w.spawned), name))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{name: name, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = w.dir, w.env, log, log
	// The kernel ends it, frozen or not, however this process dies. Ctrl-C does not reach it.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	w.spawned = append(w.spawned, p)
	go func() {
		defer close(p.exited)
		err := p.cmd.Wait()
		if ending := syscall.Signal(p.ending.Load()); ending == 0 {
			w.fail(fmt.Errorf("%s ended by itself: %s", name, p.cmd.ProcessState))
		} else if ending == syscall.SIGTERM && err != nil {
			w.fail(fmt.Errorf("%s did not exit 0 within %s of SIGTERM: %w", name, patience, err))
		}
	}()
	return p, await(ctx, name+" to start", func(context.Context) error {
		text, err := os.ReadFile(log.Name())
		match := ready.FindSubmatch(text)
		if match == nil {
			return errors.Join(err, fmt.Errorf("it has logged %q", text))
		}
		p.address = string(match[1])
		return nil
	})
}

// kill returns once the process has gone. A signal fails only if it had already.
func (p *process) kill() {
	p.ending.Store(int32(syscall.SIGKILL))
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// terminate does not wait.
func (p *process) terminate() {
	p.ending.Store(int32(syscall.SIGTERM))
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() })
}

// serveBroker is the whole life of the broker's process. Its store is in the working directory.
func serveBroker(ctx context.Context, addr string) error {
	server, err := localnats.Start(addr, ".")
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Println("Listening on", server.URL())
	<-ctx.Done()
	return nil
}
