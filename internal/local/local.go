// Package local runs stand-ins for Kinesis and DynamoDB inside the process, and
// points AWS clients at them. NATS is in the localnats package, so that those who
// do not need it do not compile it.
package local

import (
	"cmp"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/millrace/millrace/internal/local/localdynamo"
	"github.com/millrace/millrace/kinesistest"
)

const (
	// Region is the one that the servers and their clients use.
	Region = "us-east-1"
	// FreePort is the address that picks a free loopback port.
	FreePort = "127.0.0.1:0"

	dummyKey = "local"
)

// Endpoints are the URLs of a Kinesis and a DynamoDB server that check no credentials.
type Endpoints struct{ KinesisURL, DynamoURL string }

// AWSConfig returns a configuration with dummy credentials whose Kinesis and
// DynamoDB clients reach the endpoints, whatever the environment says.
func (e Endpoints) AWSConfig() aws.Config {
	return aws.Config{
		Region:       Region,
		Credentials:  credentials.NewStaticCredentialsProvider(dummyKey, dummyKey, ""),
		BaseEndpoint: aws.String(e.KinesisURL),
		ServiceOptions: []func(string, any){func(_ string, options any) {
			if o, ok := options.(*dynamodb.Options); ok {
				o.BaseEndpoint = aws.String(e.DynamoURL)
			}
		}},
	}
}

// Env returns the NAME=value pairs that do for another process what AWSConfig does.
func (e Endpoints) Env() []string {
	return []string{
		"AWS_REGION=" + Region,
		"AWS_ACCESS_KEY_ID=" + dummyKey,
		"AWS_SECRET_ACCESS_KEY=" + dummyKey,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_ENDPOINT_URL_KINESIS=" + e.KinesisURL,
		"AWS_ENDPOINT_URL_DYNAMODB=" + e.DynamoURL,
	}
}

// Options choose where the servers listen. An empty address means FreePort.
type Options struct {
	KinesisAddr, DynamoAddr string
	// RateLimits has Kinesis throttle as the service does.
	RateLimits bool
}

// AWS is a running Kinesis and DynamoDB. Both keep their data in memory.
type AWS struct {
	Endpoints
	Kinesis *kinesistest.Server
	Dynamo  *localdynamo.Server
}

// Start returns once both servers accept requests.
func Start(opts Options) (*AWS, error) {
	streams, err := kinesistest.Listen(cmp.Or(opts.KinesisAddr, FreePort), kinesistest.Options{Region: Region, RateLimits: opts.RateLimits})
	if err != nil {
		return nil, err
	}
	tables, err := localdynamo.Listen(cmp.Or(opts.DynamoAddr, FreePort))
	if err != nil {
		streams.Close()
		return nil, err
	}
	return &AWS{Endpoints{streams.URL(), tables.URL()}, streams, tables}, nil
}

// Close stops both servers.
func (a *AWS) Close() {
	a.Kinesis.Close()
	a.Dynamo.Close()
}
