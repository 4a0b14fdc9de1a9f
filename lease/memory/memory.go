// Package memory keeps a consumer group's rows in memory, for tests. It does no
// I/O, so whole fleets can share one [Store] under testing/synctest.
package memory

import (
	"context"
	"fmt"
	"sync"

	"github.com/millrace/millrace/lease"
)

// Store is a [lease.Store] that starts with no tables. Tables and the index are
// ready at once, and reads are never stale.
//
// The slices and maps inside the rows that it returns are shared: do not change them.
type Store struct {
	mu     sync.Mutex
	tables map[lease.Table]*table
}

var _ lease.Store = (*Store)(nil)

type table struct {
	indexed bool
	leases  leaseRows
	workers []lease.Worker // by ID
	lock    *lease.Lock
	states  map[lease.StateKey]lease.State
}

// New returns an empty store.
func New() *Store { return &Store{tables: map[lease.Table]*table{}} }

// with runs f on a table while it holds the store's lock.
func (s *Store) with(ctx context.Context, name lease.Table, f func(*table) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := lease.ErrNoTable
	if t := s.tables[name]; t != nil {
		err = f(t)
	}
	if err != nil {
		return fmt.Errorf("%s table: %w", name, err)
	}
	return nil
}

// Describe implements [lease.Store].
func (s *Store) Describe(ctx context.Context, name lease.Table) (info lease.TableInfo, err error) {
	err = s.with(ctx, name, func(t *table) error {
		info = lease.TableInfo{Ready: true, Index: lease.IndexMissing}
		if t.indexed {
			info.Index = lease.IndexActive
		}
		return nil
	})
	return info, err
}

// CreateTable implements [lease.Store].
func (s *Store) CreateTable(ctx context.Context, name lease.Table, withIndex bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables[name] == nil {
		s.tables[name] = &table{
			indexed: withIndex && name == lease.LeaseTable,
			leases:  newLeaseRows(),
			states:  map[lease.StateKey]lease.State{},
		}
	}
	return nil
}

// DropTable deletes a table and its rows, as an operator might.
func (s *Store) DropTable(name lease.Table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tables, name)
}

// CreateIndex implements [lease.Store].
func (s *Store) CreateIndex(ctx context.Context) error { return s.setIndexed(ctx, true) }

// DeleteIndex implements [lease.Store].
func (s *Store) DeleteIndex(ctx context.Context) error { return s.setIndexed(ctx, false) }

func (s *Store) setIndexed(ctx context.Context, indexed bool) error {
	return s.with(ctx, lease.LeaseTable, func(t *table) error {
		t.indexed = indexed
		return nil
	})
}

// Scan implements [lease.Store].
func (s *Store) Scan(ctx context.Context, name lease.Table) (rows lease.Rows, err error) {
	err = s.with(ctx, name, func(t *table) error {
		rows.Leases = append(rows.Leases, t.leases.all...)
		rows.Workers = append(rows.Workers, t.workers...)
		if t.lock != nil {
			rows.Lock = new(*t.lock)
		}
		return nil
	})
	return rows, err
}
