package interlock

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/partition"
	"github.com/interlock/interlock/internal/wire"
)

const (
	membersSuffix = ":members"

	// These are the keys of a member's metadata.
	metadataWorker     = "worker"
	metadataPosition   = "position"
	metadataPartitions = "partitions"

	// minMemberTTL keeps a short pause of a worker from moving the partitions of the others.
	minMemberTTL = time.Second
	// maxListingAge bounds the harm of a change that the header has not shown.
	maxListingAge = 30 * time.Second
	// rewriteTimeout bounds the wait for a new entry. After a longer wait, its position might be out of date.
	rewriteTimeout = 2 * time.Second
)

// A membership is one worker's entry in the list of workers, and its view of that list.
// The list is the holders of a read lock, so a dead worker's entry expires like any other hold.
//
// It decides only who should ask for which partition. A view that is wrong can delay work, but never admits two owners.
type membership struct {
	partitions *Partitions
	client     *Client
	name       string
	id         string

	// lease is nil while the worker has no entry. written is the position in that entry.
	lease   *Lease
	written int

	// These are from the latest listing.
	listed   bool // it had the worker itself
	position int
	assigned map[int]bool
	header   string    // from just before it
	listBy   time.Time // when to list again, even if the header is the same

	// readingHeader has an item while a read of the header is in flight.
	readingHeader chan struct{}
}

func newMembership(p *Partitions) *membership {
	return &membership{
		partitions:    p,
		client:        p.lock.client,
		name:          p.lock.name + membersSuffix,
		id:            wire.NewToken(),
		position:      partition.NoPosition,
		readingHeader: make(chan struct{}, 1),
	}
}

// refresh brings the entry and the view up to date. After an error the view is the latest that the worker has had.
func (m *membership) refresh(ctx context.Context) error {
	if m.lease != nil && m.lease.stopCause() != nil {
		m.lease.discard()
		m.lease = nil
	}
	if m.lease == nil {
		if err := m.writeEntry(ctx); err != nil {
			return err
		}
	}
	if err := m.listIfChanged(ctx); err != nil {
		return named(m.name, err)
	}
	// An entry that Redis has lost is replaced now, since its lease may not notice for a third of the TTL.
	if m.listed && m.position == m.written {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, rewriteTimeout)
	defer cancel()
	return m.writeEntry(ctx)
}

// writeEntry adds an entry, and then removes the worker's earlier one. So the others never miss the worker.
func (m *membership) writeEntry(ctx context.Context) error {
	// Of the user's options only the TTL applies. The others are about the work.
	k := &lock{settings: defaultSettings(), client: m.client, name: m.name, key: m.client.prefix + m.name, mode: ModeRead}
	k.ttl = max(m.partitions.lock.ttl, minMemberTTL)
	k.reentry = ReentryWait
	WithMetadata(map[string]string{
		metadataWorker:     m.id,
		metadataPosition:   strconv.Itoa(m.position),
		metadataPartitions: strconv.Itoa(m.partitions.n),
	}).applyToLock(&k.settings)
	k.prepare(0)

	lease, err := k.Lock(ctx)
	if err != nil {
		return err
	}
	m.lease.discard()
	m.lease = lease
	m.written = m.position
	return nil
}

// ended returns a channel that is closed when the entry is lost, or the client closes. Without an entry it returns nil.
func (m *membership) ended() <-chan struct{} {
	if m.lease == nil {
		return nil
	}
	return m.lease.Context().Done()
}

func (m *membership) leave() {
	_ = m.lease.Unlock(context.Background()) // A release that fails is retried, and at worst the entry expires.
}

// listIfChanged lists the workers only if they may have changed. A listing costs Redis time
// for each worker, so one in each round would grow with the square of their number.
func (m *membership) listIfChanged(ctx context.Context) error {
	header := m.readHeader(ctx)
	if header != "" && header == m.header && time.Now().Before(m.listBy) {
		return nil
	}
	started := time.Now()
	members, err := m.client.read(ctx, m.name, false)
	if err != nil {
		return err
	}

	// Redis does not remove a dead worker's entry until a script runs, so the header does not show its expiry.
	validFor := maxListingAge
	var entries []partition.Worker
	for _, e := range members.Entries {
		if entry, ok := parseWorker(e); ok {
			entries = append(entries, entry)
			validFor = min(validFor, members.FirstPage.Until(e.Deadline))
		}
	}
	m.listBy = started.Add(validFor)
	m.header = header
	m.assign(entries)
	return nil
}

// assign sets the worker's position and partitions. One that is not in the list has no partitions.
func (m *membership) assign(entries []partition.Worker) {
	arranged := partition.Arrange(entries)
	position := slices.IndexFunc(arranged, func(w partition.Worker) bool { return w.ID == m.id })
	m.listed = position >= 0
	if m.listed {
		m.position = position
	}
	m.assigned = map[int]bool{}
	for p, owner := range partition.Assign(arranged) {
		if owner == m.id {
			m.assigned[p] = true
		}
	}
}

// parseWorker reports false for a holder that is not a worker.
func parseWorker(e wire.Entry) (w partition.Worker, ok bool) {
	position, err := strconv.Atoi(e.Metadata[metadataPosition])
	if err != nil {
		return w, false
	}
	n, err := strconv.Atoi(e.Metadata[metadataPartitions])
	if err != nil || n < 1 || n > maxPartitions {
		return w, false
	}
	return partition.Worker{ID: e.Metadata[metadataWorker], Fence: e.Fence, Position: position, Partitions: n}, true
}

// readHeader returns the first member of the lock's sorted set, or "" if it cannot read that. The header has the latest
// stamp and the number of holders. So it changes with each join and leave, but not with a renewal.
func (m *membership) readHeader(ctx context.Context) string {
	// go-redis cannot interrupt a read. If each round started another, a server that hangs would take the whole pool.
	select {
	case m.readingHeader <- struct{}{}:
	default:
		return ""
	}
	key := m.client.prefix + m.name
	rdb := m.client.transport.Redis()
	if primary := m.client.transport.Primary(key); primary != nil {
		rdb = primary // A cluster client may read from a replica, which may be far behind.
	}
	result := make(chan string, 1)
	go func() {
		header := ""
		if first := rdb.ZRange(ctx, key, 0, 0).Val(); len(first) > 0 {
			header = first[0]
		}
		<-m.readingHeader
		result <- header
	}()
	select {
	case header := <-result:
		return header
	case <-time.After(rebalanceInterval):
	case <-ctx.Done():
	}
	return ""
}
