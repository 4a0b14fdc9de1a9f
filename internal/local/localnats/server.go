// Package localnats runs nats-server with JetStream inside the process.
package localnats

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// startTimeout is generous, for a loaded machine recovering a large store.
const startTimeout = time.Minute

// Server can be stopped and restarted on the same port and store. Its methods
// are safe for concurrent use.
type Server struct {
	addr     *net.TCPAddr
	storeDir string

	mu      sync.Mutex
	running *server.Server
}

// Start listens on a TCP address, such as "127.0.0.1:0" for a free loopback
// port, and keeps JetStream's files under storeDir, which the caller removes.
func Start(addr, storeDir string) (*Server, error) {
	if storeDir == "" {
		return nil, errors.New("local NATS: no store directory given")
	}
	tcp, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("local NATS: %w", err)
	}
	running, err := launch(tcp, storeDir)
	if err != nil {
		return nil, err
	}
	tcp.Port = running.Addr().(*net.TCPAddr).Port
	return &Server{addr: tcp, storeDir: storeDir, running: running}, nil
}

// URL is the nats:// address for clients.
func (s *Server) URL() string { return "nats://" + s.addr.String() }

// Close stops the server and leaves its store. Restart brings it back.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	stop(s.running)
}

// Restart stops the server if it runs, and starts it again.
func (s *Server) Restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stop(s.running)
	running, err := launch(s.addr, s.storeDir)
	if err == nil {
		s.running = running
	}
	return err
}

func stop(running *server.Server) {
	running.Shutdown()
	running.WaitForShutdown()
}

func launch(addr *net.TCPAddr, storeDir string) (*server.Server, error) {
	opts := &server.Options{Port: addr.Port, JetStream: true, StoreDir: storeDir, NoSigs: true}
	if addr.IP != nil {
		opts.Host = addr.IP.String()
	}
	if addr.Port == 0 {
		opts.Port = server.RANDOM_PORT
	}
	running, err := server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("local NATS: %w", err)
	}
	fatal := make(fatalLog, 1)
	running.SetLogger(fatal, false, false)
	running.Start()
	select {
	case err = <-fatal:
	default:
		if running.ReadyForConnections(startTimeout) {
			return running, nil
		}
		err = fmt.Errorf("not ready on %s after %s", addr, startTimeout)
	}
	stop(running)
	return nil, fmt.Errorf("local NATS: %w", err)
}

// fatalLog catches the reason why the server cannot start, such as a port in
// use, which nats-server only logs.
type fatalLog chan error

func (l fatalLog) Fatalf(format string, args ...any) {
	select {
	case l <- fmt.Errorf(format, args...):
	default:
	}
}

func (fatalLog) Noticef(string, ...any) {}
func (fatalLog) Warnf(string, ...any)   {}
func (fatalLog) Errorf(string, ...any)  {}
func (fatalLog) Debugf(string, ...any)  {}
func (fatalLog) Tracef(string, ...any)  {}
