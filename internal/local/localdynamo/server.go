// Package localdynamo runs a DynamoDB inside the process. It is minidyn, with
// the differences from the service that would mislead a lease table mended.
// Data lives in memory, and reads are always consistent.
package localdynamo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go"
	minidyn "github.com/truora/minidyn/server"
)

// maxRequestBytes is the service's own limit.
const maxRequestBytes = 16 << 20

// Server answers one request at a time.
type Server struct {
	url  string
	http *http.Server

	mu     sync.Mutex
	items  *minidyn.Client // knows nothing of global indexes
	tables map[string]*table
}

// Listen serves on a TCP address, such as "127.0.0.1:0" for a free loopback port.
func Listen(addr string) (*Server, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("local DynamoDB: %w", err)
	}
	s := &Server{url: "http://" + listener.Addr().String(), items: minidyn.NewClient(), tables: map[string]*table{}}
	s.http = &http.Server{Handler: s}
	go s.http.Serve(listener) //nolint:errcheck // It returns when Close is called.
	return s, nil
}

// URL is the server's endpoint.
func (s *Server) URL() string { return s.url }

// AWSConfig returns a configuration with dummy credentials that reaches the server.
func (s *Server) AWSConfig() aws.Config {
	return aws.Config{
		Region:       "us-east-1",
		Credentials:  credentials.NewStaticCredentialsProvider("local", "local", ""),
		BaseEndpoint: aws.String(s.url),
	}
}

// Close stops the server.
func (s *Server) Close() { _ = s.http.Close() }

// operation turns a request's JSON into its reply's.
type operation func(s *Server, ctx context.Context, request []byte) ([]byte, error)

var operations = map[string]operation{
	"CreateTable":        serve((*Server).createTable),
	"UpdateTable":        serve((*Server).updateTable),
	"DeleteTable":        serve((*Server).deleteTable),
	"DescribeTable":      serve((*Server).describeTable),
	"ListTables":         serve((*Server).listTables),
	"PutItem":            serve((*Server).putItem),
	"UpdateItem":         serve((*Server).updateItem),
	"DeleteItem":         serve((*Server).deleteItem),
	"BatchWriteItem":     serve((*Server).batchWriteItem),
	"TransactWriteItems": serve((*Server).transactWriteItems),
	"GetItem":            serve((*Server).getItem),
	"BatchGetItem":       serve((*Server).batchGetItem),
	"Query":              serve((*Server).query),
	"Scan":               serve((*Server).scan),
}

func serve[In, Out any](method func(*Server, context.Context, *In) (Out, error)) operation {
	return func(s *Server, ctx context.Context, request []byte) ([]byte, error) {
		var in In
		if err := json.Unmarshal(request, &in); err != nil {
			return nil, &refusal{Type: "SerializationException", Message: err.Error()}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		out, err := method(s, ctx, &in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}
}

// ServeHTTP answers one DynamoDB request. A test can put its own handler in
// front of it to inject faults.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	body, err := s.handle(r)
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(asRefusal(err))
		return
	}
	_, _ = w.Write(body)
}

func (s *Server) handle(r *http.Request) ([]byte, error) {
	target := r.Header.Get("X-Amz-Target")
	op := operations[strings.TrimPrefix(target, "DynamoDB_20120810.")]
	if op == nil {
		return nil, &refusal{Type: "UnknownOperationException", Message: fmt.Sprintf("The local DynamoDB does not implement %q.", target)}
	}
	request, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxRequestBytes))
	if err != nil {
		return nil, err
	}
	return op(s, r.Context(), request)
}

// refusal is an error in the form it has on the wire.
type refusal struct {
	Type                string   `json:"__type"`
	Message             string   `json:"message"`
	Item                item     `json:",omitempty"`
	CancellationReasons []reason `json:",omitempty"`
}

type reason struct {
	Code    string
	Message string `json:",omitempty"`
	Item    item   `json:",omitempty"`
}

func (r *refusal) Error() string { return r.Type + ": " + r.Message }

func invalid(format string, args ...any) *refusal {
	return &refusal{Type: "ValidationException", Message: fmt.Sprintf(format, args...)}
}

func asRefusal(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return &refusal{Type: api.ErrorCode(), Message: api.ErrorMessage()}
	}
	return invalid("%v", err)
}
