package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// timeout bounds a dial and a close, and is the heartbeat interval.
	timeout = 4 * time.Second
	// maxChannels Sends run at once, each with up to maxUnconfirmed messages in flight.
	maxChannels    = 32
	maxUnconfirmed = 512
)

type connection struct {
	*amqp.Connection
	borrowed chan struct{}
	idle     chan *channel
	blocking atomic.Pointer[amqp.Blocking]
	// maxBody is zero until the server has named it, which it does only in a refusal.
	maxBody atomic.Int64
}

// channel serves one Send at a time, so that its returns and its close are that Send's.
type channel struct {
	*amqp.Channel
	returns chan amqp.Return
	closes  chan *amqp.Error
}

func dial(config Config) (*connection, error) {
	var login amqp.Authentication = &amqp.PlainAuth{Username: "guest", Password: "guest"}
	if config.Username != "" {
		login = &amqp.PlainAuth{Username: config.Username, Password: config.Password}
	} else if config.TLS != nil && (len(config.TLS.Certificates) > 0 || config.TLS.GetClientCertificate != nil) {
		login = &amqp.ExternalAuth{}
	}
	if strings.Contains(config.Address, "@") {
		return nil, errors.New("the RabbitMQ address holds credentials: set Username and Password")
	}
	scheme := "amqp://"
	if config.TLS != nil {
		scheme = "amqps://"
	}
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName("millrace")
	raw, err := amqp.DialConfig(scheme+config.Address, amqp.Config{
		SASL:            []amqp.Authentication{login},
		Vhost:           cmp.Or(config.VirtualHost, "/"),
		TLSClientConfig: config.TLS.Clone(),
		Heartbeat:       timeout,
		Dial:            amqp.DefaultDial(timeout),
		Properties:      properties,
	})
	if err != nil {
		return nil, fmt.Errorf("connect to RabbitMQ at %s: %w: check that it is running, and the address, virtual host, TLS settings and credentials",
			config.Address, err)
	}
	conn := &connection{Connection: raw, borrowed: make(chan struct{}, maxChannels), idle: make(chan *channel, maxChannels)}
	blockings := raw.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		for blocking := range blockings {
			conn.blocking.Store(&blocking)
		}
	}()
	return conn, nil
}

func (c *connection) Close() error { return c.CloseDeadline(time.Now().Add(timeout)) }

func (c *connection) borrow(ctx context.Context) (*channel, error) {
	select {
	case c.borrowed <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case ch := <-c.idle:
		if !ch.IsClosed() {
			return ch, nil
		}
	default:
	}
	raw, err := c.Channel()
	if err == nil {
		err = raw.Confirm(false)
	}
	if err != nil {
		<-c.borrowed
		return nil, fmt.Errorf("open a RabbitMQ channel: %w", err)
	}
	return &channel{
		Channel: raw,
		returns: raw.NotifyReturn(make(chan amqp.Return, maxUnconfirmed)),
		closes:  raw.NotifyClose(make(chan *amqp.Error, 1)),
	}, nil
}

func (c *connection) giveBack(ch *channel) {
	c.idle <- ch
	<-c.borrowed
}
