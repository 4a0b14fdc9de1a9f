package main

import "github.com/spf13/cobra"

// operatorCommands are the commands that inspect and change a group.
func operatorCommands() []*cobra.Command { return nil }
