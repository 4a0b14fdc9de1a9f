package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/ops/migrate"
	"github.com/millrace/millrace/lease"
	"github.com/millrace/millrace/migration"
)

var versionMeanings = map[lease.ClientVersion]string{
	lease.VersionInit:           "The group runs in 2.x mode and has not begun to migrate. A worker with --client-version upgrade begins.",
	lease.VersionUpgradeFrom2x:  "The group runs in 2.x mode, and flips to 3.x once it has been ready for the bake time.",
	lease.Version2x:             "The group was rolled back to 2.x mode. roll-forward resumes the migration.",
	lease.Version3xWithRollback: "The group runs in 3.x mode and can be rolled back. A worker with --client-version 3x makes that final.",
	lease.Version3x:             "The group runs in 3.x mode, which is final.",
}

func migrateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "migrate",
		Short: "Show, roll back or resume KCL's migration from 2.x to 3.x",
		Example: `  millrace migrate status --group billing
  millrace migrate rollback --group billing --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("migrate needs a command: status, rollback or roll-forward")
		},
	}
	command.AddCommand(
		migrateStatusCommand(),
		changeCommand("rollback", migration.Rollback, "Take a migrating group back to 2.x mode"),
		changeCommand("roll-forward", migration.RollForward, "Resume the migration of a group that was rolled back"),
	)
	return command
}

func migrateStatusCommand() *cobra.Command {
	var f operatorFlags
	var asJSON bool
	command := &cobra.Command{
		Use:     "status --group NAME",
		Short:   "Show the migration's state, its history and what it waits for",
		Example: "  millrace migrate status --group billing\n  millrace migrate status --group billing --json | jq .waiting_for",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			g, err := f.open(command.Context())
			if err != nil {
				return err
			}
			report, err := migrate.Status(command.Context(), g)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(os.Stdout, report, true)
			}
			printMigration(report)
			return nil
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	f.addTo(command)
	return command
}

func printMigration(r migrate.Report) {
	fmt.Printf("Group %s is at %s.\n%s\nThe owner index is %s.\n", r.Group, inert(string(r.ClientVersion)), versionMeanings[r.ClientVersion], r.Index)
	if r.Java {
		fmt.Println("Java workers are running.")
	}
	if r.TableMigration != "" {
		fmt.Printf("The move from three tables to one is at %s.\n", inert(string(r.TableMigration)))
	}
	if len(r.WaitingFor) > 0 {
		fmt.Println("\nIt is not ready, because:")
		for _, obstacle := range r.WaitingFor {
			fmt.Println("  " + caution.Render(inert(obstacle)))
		}
	} else if r.ClientVersion == lease.VersionUpgradeFrom2x {
		fmt.Println(good.Render("It is ready, and waits only for the bake time."))
	}
	if len(r.History) > 0 {
		rows := [][]string{{"SINCE", "STATE", "SET BY"}}
		for _, step := range r.History {
			rows = append(rows, []string{timestamp(step.At), inert(step.ClientVersion), inert(step.By)})
		}
		fmt.Println()
		printTable(os.Stdout, rows)
	}
}

type changeFlags struct {
	operatorFlags
	consent consent
}

func changeCommand(name string, direction migrate.Direction, short string) *cobra.Command {
	var f changeFlags
	command := &cobra.Command{
		Use:   name + " --group NAME",
		Short: short,
		Long: short + `. It shows its plan and asks first.

Running workers follow, and keep their leases. Java workers look only every minute and
must see each state, so beside them a state is first left in place for two minutes.
No table or index is deleted.`,
		Example: fmt.Sprintf("  millrace migrate %[1]s --group billing --dry-run\n  millrace migrate %[1]s --group billing --yes", name),
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return f.run(command.Context(), direction) },
	}
	f.consent.addTo(command)
	f.addTo(command)
	return command
}

func (f *changeFlags) run(ctx context.Context, direction migrate.Direction) error {
	g, err := f.open(ctx)
	if err != nil {
		return err
	}
	change, err := migrate.Plan(ctx, g, direction)
	if err != nil {
		return err
	}
	if change.From == change.To {
		fmt.Printf("Group %s is already at %s.\n", g.Name, change.To)
		return nil
	}
	fmt.Printf("Group %s goes from %s to %s.\n", g.Name, change.From, change.To)
	if !change.NotBefore.IsZero() {
		fmt.Printf("Its Java workers need %s more to see the present state, so the change waits for that.\n", brief(time.Until(change.NotBefore)))
	}
	if ok, err := f.consent.given(ctx, "Make this change?"); !ok {
		return err
	}
	if err := change.Apply(ctx); err != nil {
		return err
	}
	fmt.Println("Done. " + versionMeanings[change.To])
	return nil
}
