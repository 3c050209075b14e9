package transport_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
)

type (
	wrapper      struct{ redis.UniversalClient }
	outerWrapper struct{ wrapper }
	// None of the extra fields is the client that runs the commands.
	wrapperWithExtras struct {
		named *redis.Ring
		io.Reader
		*strings.Builder
		number
		redis.UniversalClient
	}
	number        int
	multiDBClient struct{ redis.UniversalClient }
)

func (multiDBClient) ActiveDatabaseID() int { return 0 }

func refuseToDial(context.Context, string, string) (net.Conn, error) { return nil, io.ErrClosedPipe }

func newIdleClient(t *testing.T) *redis.Client {
	return closeLater(t, redis.NewClient(&redis.Options{Addr: primaryA, Dialer: refuseToDial}))
}

func open(t *testing.T, client redis.UniversalClient) *transport.Target {
	t.Helper()
	target, err := transport.Open(client)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func TestOpenFindsTheClientInsideWrappers(t *testing.T) {
	client := newIdleClient(t)
	clusterClient := closeLater(t, redis.NewClusterClient(&redis.ClusterOptions{Dialer: refuseToDial}))
	pipeliner, err := client.AutoPipeline()
	if err != nil {
		t.Fatal(err)
	}
	for name, each := range map[string]redis.UniversalClient{
		"client":           client,
		"cluster client":   clusterClient,
		"wrapper":          wrapper{client},
		"pointer":          &wrapper{clusterClient},
		"embedded struct":  outerWrapper{wrapper{client}},
		"embedded pointer": struct{ *wrapper }{&wrapper{client}},
		"other fields":     wrapperWithExtras{named: new(redis.Ring), number: 1, UniversalClient: client},
		"AutoPipeliner":    pipeliner,
	} {
		t.Run(name, func(t *testing.T) { expect(t, "known", open(t, each).Known(), true) })
	}
}

func TestOpenAcceptsAWrapperThatEmbedsItself(t *testing.T) {
	cycle := &wrapper{}
	cycle.UniversalClient = cycle
	expect(t, "known", open(t, cycle).Known(), false)
}

func TestOpenRefusesClientsThatCannotHoldALock(t *testing.T) {
	ring := closeLater(t, redis.NewRing(&redis.RingOptions{Dialer: refuseToDial}))
	multiDB := multiDBClient{newIdleClient(t)}
	for word, clients := range map[string][]redis.UniversalClient{
		"nil": {
			nil, (*redis.Client)(nil), (*wrapper)(nil), wrapper{}, outerWrapper{},
			wrapper{(*redis.ClusterClient)(nil)}, struct{ *wrapper }{},
		},
		"Ring":          {ring, wrapper{ring}},
		"MultiDBClient": {multiDB, &wrapper{multiDB}},
	} {
		for _, client := range clients {
			if _, err := transport.Open(client); err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("%T: got %v, want an error with %q", client, err, word)
			}
		}
	}
}

// slotsOn returns one range of slots for each primary. All have the same replica.
func slotsOn(primaries ...string) (slots []redis.ClusterSlot) {
	for i, addr := range primaries {
		slots = append(slots, redis.ClusterSlot{Start: i, End: i, Nodes: []redis.ClusterNode{{Addr: addr}, {Addr: "127.0.0.4:7003"}}})
	}
	return slots
}

func TestPrimariesOfAClientForOneServer(t *testing.T) {
	for _, c := range []struct {
		name  string
		slots []redis.ClusterSlot
		err   error
		want  string // a part of the error's message
	}{
		{name: "no cluster", err: errorReply("ERR This instance has cluster support disabled")},
		{name: "a cluster with one primary", slots: slotsOn(primaryA, primaryA)},
		{name: "slots without nodes", slots: make([]redis.ClusterSlot, 2)},
		{name: "a cluster with two primaries", slots: slotsOn(primaryA, primaryB), want: "one of 2 primaries"},
		{name: "unreachable", err: io.EOF, want: "EOF"},
	} {
		t.Run(c.name, func(t *testing.T) {
			client := &wrapper{newIdleClient(t)}
			client.AddHook(hook(func(cmds []redis.Cmder) error {
				cmds[0].(*redis.ClusterSlotsCmd).SetVal(c.slots)
				return c.err
			}))
			primaries, err := open(t, client).Primaries(t.Context())
			if c.want == "" {
				expect(t, "error", err, nil)
				expectList(t, "primaries", primaries, redis.UniversalClient(client))
			} else if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want an error with %q", err, c.want)
			}
		})
	}
}

func TestPrimariesOfACluster(t *testing.T) {
	for _, c := range []struct {
		err  error
		want []string
	}{{nil, []string{"7001", "7002"}}, {errNoSlots, nil}} {
		client := closeLater(t, redis.NewClusterClient(&redis.ClusterOptions{
			Dialer:       refuseToDial,
			ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return slotsOn(primaryA, primaryB), c.err },
		}))
		primaries, err := open(t, wrapper{client}).Primaries(t.Context())
		expect(t, "has the expected error", errors.Is(err, c.err), true)
		ports := collect(primaries, func(p redis.UniversalClient) string {
			_, port, _ := strings.Cut(p.(*redis.Client).Options().Addr, ":")
			return port
		})
		slices.Sort(ports)
		expectList(t, "ports of the primaries", ports, c.want...)
	}
}
