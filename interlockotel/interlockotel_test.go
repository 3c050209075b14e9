package interlockotel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
			"hold.duration mode=exclusive,outcome=lost 1 0",
			"hold.duration mode=exclusive,outcome=released 1 3",
			"holds mode=exclusive 1",
			"losses mode=exclusive 1",
			"wait.duration mode=exclusive,outcome=acquired 3 0",
			"wait.duration mode=exclusive,outcome=failed 1 2")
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

func lock(ctx context.Context, t *testing.T, l interlock.Locker) {
	t.Helper()
	if _, err := l.Lock(ctx); err != nil {
		t.Fatal(err)
	}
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
