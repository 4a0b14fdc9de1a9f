package main

import (
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/awsenv"
	"github.com/millrace/millrace/internal/lines"
)

func putCommand() *cobra.Command {
	var (
		stream  string
		keys    lines.Keys
		account awsenv.Options
	)
	command := &cobra.Command{
		Use:   "put --stream NAME [FILE]",
		Short: "Write a record for each line of a file or stdin",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			input := os.Stdin
			if len(args) == 1 && args[0] != "-" {
				if input, err = os.Open(args[0]); err != nil {
					return usageError{err}
				}
				defer input.Close()
			}
			config, err := account.Load(command.Context())
			if err != nil {
				return err
			}
			client := kinesis.NewFromConfig(config)
			for record, err := range lines.Read(input, keys) {
				if err != nil {
					return err
				}
				request := &kinesis.PutRecordInput{StreamName: &stream, PartitionKey: aws.String(record.Key), Data: record.Data}
				if _, err := client.PutRecord(command.Context(), request); err != nil {
					return fmt.Errorf("line %d: %w", record.Line, err)
				}
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&stream, "stream", "", "stream `NAME`")
	flags.StringVar(&keys.Fixed, "key", "", "partition `KEY` of every record")
	flags.StringVar(&keys.Field, "key-field", "", "take the key from this JSON `FIELD`")
	account.AddFlags(flags)
	cobra.CheckErr(command.MarkFlagRequired("stream"))
	return command
}
