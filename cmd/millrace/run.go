package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/bridge"
)

func runCommand() *cobra.Command {
	var config bridge.Config
	command := &cobra.Command{
		Use:   "run",
		Short: "Forward streams to a sink, as one worker of a group",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := config.Validate(); err != nil {
				return usageError{err}
			}
			logger := newLogger()
			ctx, stdout := watchStdout(command.Context())
			defer context.AfterFunc(ctx, func() { logger.Info("Draining") })()
			return bridge.Run(ctx, []bridge.Config{config}, bridge.Options{Logger: logger, Stdout: stdout})
		},
	}
	for _, section := range config.Settings() {
		command.Flags().AddFlagSet(section.FlagSet)
	}
	return command
}
