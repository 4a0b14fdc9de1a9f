// Package tablename gives the names that KCL derives from an application's name.
package tablename

// Coordinator is the default name of the table with the lock and the client version.
func Coordinator(application string) string { return application + "-CoordinatorState" }

// Metrics is the default name of the table with the workers' rows.
func Metrics(application string) string { return application + "-WorkerMetricStats" }
