// Package connector is a Watermill Pub/Sub for Amazon Kinesis Data Streams.
//
// A [Subscriber] is one worker of a consumer group. The group's workers share a
// stream's shards through leases in DynamoDB, in Java KCL's own tables, and
// checkpoint what has been acked. Delivery is at least once, and a key's records
// stay in order across reshards and moves of a lease.
package connector
