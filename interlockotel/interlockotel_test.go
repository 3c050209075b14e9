package interlockotel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlockotel"
	"github.com/interlock/interlock/interlocktest"
)

func TestSpansAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		locks := interlocktest.New(t, interlock.WithObserver(interlockotel.Observer(
			interlockotel.WithTracerProvider(tracers),
			interlockotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))))
		ctx, parent := tracers.Tracer("test").Start(t.Context(), "request")
		start, mutex := time.Now(), locks.Mutex("invoice:42")

		err := mutex.WithLock(ctx, func(context.Context) error {
			_, err := locks.Mutex("invoice:42", interlock.WithMaxWait(2*time.Second)).Lock(ctx)
			time.Sleep(time.Second)
			return err
		})
		if !errors.Is(err, interlock.ErrLocked) {
			t.Fatalf("got %v", err)
		}
		lock(ctx, t, mutex)
		interlocktest.Lose(t, locks, "invoice:42")
		lock(ctx, t, mutex)
		synctest.Wait()

		var got []string
		for _, span := range spans.Ended() {
			if span.Parent().SpanID() != parent.SpanContext().SpanID() || !slices.Contains(span.Attributes(), attribute.String("interlock.name", "invoice:42")) {
				t.Errorf("%s has the parent %v and the attributes %v", span.Name(), span.Parent().SpanID(), span.Attributes())
			}
			got = append(got, fmt.Sprint(span.Name(), " ", span.StartTime().Sub(start), span.EndTime().Sub(start), span.Status().Code))
		}
		equal(t, got, "interlock.wait 0s 0s Unset", "interlock.wait 0s 2s Error", "interlock.hold 0s 3s Unset",
			"interlock.wait 3s 3s Unset", "interlock.hold 3s 3s Error", "interlock.wait 3s 3s Unset")
		equal(t, collect(t, reader),
			"failures error.type=locked,mode=exclusive 1",
			"hold.duration error.type=lease_lost,mode=exclusive,outcome=lost 1 0",
			"hold.duration mode=exclusive,outcome=released 1 3",
			"holds mode=exclusive 1",
			"losses mode=exclusive 1",
			"wait.duration error.type=locked,mode=exclusive,outcome=failed 1 2",
			"wait.duration mode=exclusive,outcome=acquired 3 0",
			"waiters mode=exclusive 0")
	})
}

func TestNamesAreLabelsOnlyWhenMapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		locks := interlocktest.New(t, interlock.WithObserver(interlockotel.Observer(
			interlockotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))),
			interlockotel.WithLockLabel(func(name string) string { return strings.Split(name, ":")[0] }))))
		lock(t.Context(), t, locks.Semaphore("invoice:1", 1))
		lock(t.Context(), t, locks.Semaphore("invoice:2", 1))
		synctest.Wait()
		equal(t, collect(t, reader), "holds lock=invoice,mode=permits 2", "wait.duration lock=invoice,mode=permits,outcome=acquired 2 0")
	})
}

// observed returns a client, and where its spans and metrics go.
func observed(t *testing.T, opts ...interlock.ClientOption) (*interlock.Client, *tracetest.SpanRecorder, sdkmetric.Reader) {
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	return interlocktest.New(t, append(opts, interlock.WithObserver(interlockotel.Observer(
		interlockotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))),
		interlockotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))))...), spans, reader
}

func TestWaitersAreCountedUntilTheirCallsEnd(t *testing.T) {
	type ending struct {
		locks  *interlock.Client
		held   *interlock.Lease
		cancel func()
	}
	for name, end := range map[string]func(ending){
		"served":    func(e ending) { _ = e.held.Unlock(context.Background()) },
		"cancelled": func(e ending) { e.cancel() },
		"closed":    func(e ending) { _ = e.locks.Close() },
	} {
		for _, turn := range []time.Duration{0, time.Millisecond} {
			t.Run(fmt.Sprint(name, " with a turn of ", turn), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					locks, _, reader := observed(t, interlock.WithTurn(turn))
					peer := interlocktest.Peer(t, locks)
					held := lock(t.Context(), t, peer.Mutex("job"))
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					var calls sync.WaitGroup
					for range 3 {
						calls.Go(func() { _ = locks.Mutex("job").WithLock(ctx, func(context.Context) error { return nil }) })
					}
					synctest.Wait()
					equal(t, collect(t, reader), "waiters mode=exclusive 3")

					// They lose their places in this outage, and queue a second time.
					restore := interlocktest.Outage(t, locks)
					time.Sleep(10 * time.Second)
					_, _ = peer.Mutex("job").TryLock(t.Context())
					restore()
					time.Sleep(10 * time.Second)
					equal(t, collect(t, reader), "waiters mode=exclusive 3")

					end(ending{locks, held, cancel})
					calls.Wait()
					synctest.Wait()
					if points := collect(t, reader); !slices.Contains(points, "waiters mode=exclusive 0") {
						t.Errorf("got %q", points)
					}
				})
			})
		}
	}
}

func TestBusyTryLockIsNoErrorSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks, spans, reader := observed(t)
		lock(t.Context(), t, interlocktest.Peer(t, locks).Mutex("job"))
		_, _ = locks.Mutex("job").TryLock(t.Context())
		synctest.Wait()
		equal(t, collect(t, reader), "failures error.type=locked,mode=exclusive 1", "wait.duration error.type=locked,mode=exclusive,outcome=failed 1 0")

		interlocktest.Outage(t, locks)
		_, _ = locks.Mutex("job").TryLock(t.Context())
		synctest.Wait()
		equal(t, outcomes(spans), "interlock.wait failed locked Unset", "interlock.wait failed redis Error")
	})
}

func TestSkippedCallIsAWaitWithoutAHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks, spans, reader := observed(t)
		fill := func(context.Context) ([]byte, error) {
			time.Sleep(time.Second)
			return nil, nil
		}
		go func() { _, _, _ = interlocktest.Peer(t, locks).Once("fill", time.Hour).Do(t.Context(), fill) }()
		synctest.Wait()
		for range 2 { // The first waits for the record, and the second finds it.
			if _, ran, err := locks.Once("fill", time.Hour).Do(t.Context(), fill); ran || err != nil {
				t.Fatalf("ran is %v, and the error %v", ran, err)
			}
		}
		synctest.Wait()
		equal(t, outcomes(spans), "interlock.wait skipped Unset", "interlock.wait skipped Unset")
		equal(t, collect(t, reader), "wait.duration mode=exclusive,outcome=skipped 2 1", "waiters mode=exclusive 0")
	})
}

func outcomes(spans *tracetest.SpanRecorder) (lines []string) {
	for _, span := range spans.Ended() {
		line := span.Name()
		for _, attr := range span.Attributes() {
			if attr.Key == "interlock.outcome" || attr.Key == "error.type" {
				line += " " + attr.Value.AsString()
			}
		}
		lines = append(lines, line+" "+span.Status().Code.String())
	}
	return lines
}

func lock(ctx context.Context, t *testing.T, l interlock.Locker) *interlock.Lease {
	t.Helper()
	lease, err := l.Lock(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

func equal(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func collect(t *testing.T, reader sdkmetric.Reader) (points []string) {
	t.Helper()
	var data metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		add := func(labels attribute.Set, value string) {
			points = append(points, strings.ReplaceAll(m.Name+" "+labels.Encoded(attribute.DefaultEncoder())+" "+value, "interlock.", ""))
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, fmt.Sprint(p.Value))
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, fmt.Sprint(p.Count, p.Sum))
			}
		}
	}
	slices.Sort(points)
	return points
}

func TestFailedRunIsToldFromASuccessfulOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks, spans, reader := observed(t)
		for _, outcome := range []error{interlock.ErrLocked, nil} {
			_, _, err := locks.Once("job", time.Hour).Do(t.Context(), func(context.Context) ([]byte, error) { return nil, outcome })
			if !errors.Is(err, outcome) {
				t.Fatalf("got %v, want %v", err, outcome)
			}
		}
		synctest.Wait()
		var got []string
		for _, span := range spans.Ended() {
			got = append(got, fmt.Sprint(span.Name(), " ", span.Status().Code))
		}
		equal(t, got, "interlock.wait Unset", "interlock.hold Error", "interlock.wait Unset", "interlock.hold Unset")
		equal(t, collect(t, reader)[:2],
			"hold.duration error.type=run_failed,mode=exclusive,outcome=released 1 0",
			"hold.duration mode=exclusive,outcome=released 1 0")
	})
}

func TestErrorTypes(t *testing.T) {
	for want, err := range map[string]error{
		"locked": interlock.ErrLocked, "lease_lost": interlock.ErrLeaseLost, "deadlock": interlock.ErrDeadlock,
		"queue_full": interlock.ErrQueueFull, "not_replicated": interlock.ErrNotReplicated, "client_closed": interlock.ErrClosed,
		"invalid_argument": interlock.ErrInvalid, "wrong_kind_of_key": interlock.ErrWrongKey, "run_failed": interlock.ErrRunFailed,
		"context_canceled": context.Canceled, "context_deadline_exceeded": context.DeadlineExceeded,
		"redis": &net.OpError{Op: "dial", Err: io.EOF}, "_OTHER": errors.New("something else"),
	} {
		spans := tracetest.NewSpanRecorder()
		observe := interlockotel.Observer(interlockotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
		observe(t.Context(), interlock.Event{Kind: interlock.EventFailed, Err: err})
		if got := spans.Ended()[0].Attributes(); !slices.Contains(got, attribute.String("error.type", want)) {
			t.Errorf("%v has %v, want %s", err, got, want)
		}
	}
}
