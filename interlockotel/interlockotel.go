// Package interlockotel reports locks to OpenTelemetry.
//
//	locks := interlock.New(rdb, interlock.WithObserver(interlockotel.Observer()))
//
// Each acquisition gives an interlock.wait span and, once it ends, an interlock.hold
// span, both under the caller's span. The metrics are:
//
//	interlock.wait.duration  histogram, in seconds, by outcome and error.type
//	interlock.hold.duration  histogram, in seconds, by outcome and error.type
//	interlock.waiters        calls that are queued now
//	interlock.holds          current holds
//	interlock.failures       failed acquisitions, by error.type
//	interlock.losses         lost leases
//
// Spans also have interlock.name, interlock.fence, interlock.outcome and error.type. The outcome is the kind of
// the event that ended the wait or the hold. Under Majority, failures and losses count single servers.
//
// All have the attribute interlock.mode. A TryLock that finds the lock busy counts as a
// failure, but its span is not marked as an error. A caller of a Once that gets the
// recorded result has a wait with the outcome "skipped", and no hold. A run that fails has a
// hold with the error.type "run_failed".
//
// The values of error.type are locked, lease_lost, deadlock, queue_full, not_replicated, client_closed,
// invalid_argument, wrong_kind_of_key, run_failed, context_canceled, context_deadline_exceeded,
// redis for an error of the server or the connection, and _OTHER for anything else.
//
// Names and the texts of errors are cut at 1 KiB, and bytes that are not UTF-8 are replaced.
//
// This package records no results. But go-redis's redisotel puts the arguments of each command into its span,
// and those include the tokens and the data of guarded writes. Give it redisotel.WithDBStatement(false).
//
// Close the interlock client before the providers, so that its last events reach them.
package interlockotel

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/interlock/interlock"
)

const scope = "github.com/interlock/interlock/interlockotel"

// An Option configures [Observer].
type Option func(*config)

type config struct {
	tracers trace.TracerProvider
	meters  metric.MeterProvider
	label   func(name string) string
}

// WithTracerProvider replaces the global tracer provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithLockLabel gives metrics the attribute interlock.lock, which label derives from
// a lock's name. It should have few values: "invoice", not "invoice:42". Without
// this option, or where label returns "", names appear only on spans.
func WithLockLabel(label func(name string) string) Option {
	return func(c *config) { c.label = label }
}

type observer struct {
	label            func(string) string
	tracer           trace.Tracer
	wait, hold       metric.Float64Histogram
	waiters, holds   metric.Int64UpDownCounter
	failures, losses metric.Int64Counter
}

// Observer returns a function for [interlock.WithObserver]. Errors in making the
// instruments go to [otel.Handle].
func Observer(opts ...Option) func(context.Context, interlock.Event) {
	var c config
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if c.tracers == nil {
		c.tracers = otel.GetTracerProvider()
	}
	if c.meters == nil {
		c.meters = otel.GetMeterProvider()
	}
	o := &observer{label: c.label, tracer: c.tracers.Tracer(scope)}
	meter := c.meters.Meter(scope)
	seconds := metric.WithUnit("s")
	// Jobs last from milliseconds to an hour.
	buckets := metric.WithExplicitBucketBoundaries(.001, .005, .01, .05, .1, .5, 1, 5, 15, 60, 300, 900, 3600)
	var errs [6]error
	o.wait, errs[0] = meter.Float64Histogram("interlock.wait.duration", seconds, buckets, metric.WithDescription("Time spent acquiring a lock"))
	o.hold, errs[1] = meter.Float64Histogram("interlock.hold.duration", seconds, buckets, metric.WithDescription("Time for which a lock was held"))
	o.holds, errs[2] = meter.Int64UpDownCounter("interlock.holds", metric.WithUnit("{hold}"), metric.WithDescription("Locks held now"))
	o.failures, errs[3] = meter.Int64Counter("interlock.failures", metric.WithUnit("{failure}"), metric.WithDescription("Failed acquisitions"))
	o.losses, errs[4] = meter.Int64Counter("interlock.losses", metric.WithUnit("{loss}"), metric.WithDescription("Lost leases"))
	o.waiters, errs[5] = meter.Int64UpDownCounter("interlock.waiters", metric.WithUnit("{waiter}"), metric.WithDescription("Calls queued for a lock now"))
	if err := errors.Join(errs[:]...); err != nil {
		otel.Handle(err)
	}
	return o.observe
}

func (o *observer) observe(ctx context.Context, e interlock.Event) {
	switch e.Kind {
	case interlock.EventQueued:
		if !e.Queued { // A call that rejoins the queue is already counted.
			o.waiters.Add(ctx, 1, o.labels(e))
		}
	case interlock.EventAcquired, interlock.EventFailed, interlock.EventSkipped:
		o.waitEnded(ctx, e)
	case interlock.EventReleased, interlock.EventLost:
		o.holdEnded(ctx, e)
	}
}

func (o *observer) waitEnded(ctx context.Context, e interlock.Event) {
	labels := o.labels(e)
	o.span(ctx, "interlock.wait", e.Waited, e)
	o.wait.Record(ctx, e.Waited.Seconds(), labels, metric.WithAttributes(outcome(e)...))
	if e.Queued {
		o.waiters.Add(ctx, -1, labels)
	}
	switch e.Kind {
	case interlock.EventAcquired:
		o.holds.Add(ctx, 1, labels)
	case interlock.EventFailed:
		o.failures.Add(ctx, 1, labels, metric.WithAttributes(errorType(e.Err)))
	}
}

func (o *observer) holdEnded(ctx context.Context, e interlock.Event) {
	labels := o.labels(e)
	o.span(ctx, "interlock.hold", e.Held, e)
	o.hold.Record(ctx, e.Held.Seconds(), labels, metric.WithAttributes(outcome(e)...))
	o.holds.Add(ctx, -1, labels)
	if e.Kind == interlock.EventLost {
		o.losses.Add(ctx, 1, labels)
	}
}

func (o *observer) labels(e interlock.Event) metric.MeasurementOption {
	labels := []attribute.KeyValue{attribute.String("interlock.mode", string(e.Mode))}
	if o.label != nil {
		if label := o.label(e.Name); label != "" {
			labels = append(labels, text("interlock.lock", label))
		}
	}
	return metric.WithAttributes(labels...)
}

// span records a span that has already ended, so that no state is kept between events.
func (o *observer) span(ctx context.Context, name string, length time.Duration, e interlock.Event) {
	_, span := o.tracer.Start(ctx, name, trace.WithTimestamp(e.Time.Add(-length)),
		trace.WithAttributes(text("interlock.name", e.Name), attribute.String("interlock.mode", string(e.Mode))))
	if e.Fence != 0 {
		span.SetAttributes(attribute.Int64("interlock.fence", e.Fence))
	}
	span.SetAttributes(outcome(e)...)
	if e.Err != nil && !busy(e.Err) {
		span.SetStatus(codes.Error, exportable(e.Err.Error()))
	}
	span.End(trace.WithTimestamp(e.Time))
}

// maxText is how many bytes of a text are exported.
const maxText = 1024

// exportable returns a short text in valid UTF-8. Every text that comes from the user or from Redis must pass through it,
// because an exporter drops a whole batch, with the application's own spans, if one string is invalid or the batch is too large.
func exportable(value string) string {
	if len(value) > maxText {
		value = value[:maxText] + "…"
	}
	return strings.ToValidUTF8(value, "\uFFFD")
}

func text(key, value string) attribute.KeyValue {
	return attribute.String(key, exportable(value))
}

// outcome says how a wait or a hold ended.
func outcome(e interlock.Event) []attribute.KeyValue {
	attrs := []attribute.KeyValue{attribute.String("interlock.outcome", string(e.Kind))}
	if e.Err != nil {
		attrs = append(attrs, errorType(e.Err))
	}
	return attrs
}

// busy reports whether err is the ordinary answer to a call that does not wait. The error of a wait
// that timed out also matches its context's error.
func busy(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return false
	}
	// The function of a Once may itself have returned ErrLocked, from some other lock.
	return errors.Is(err, interlock.ErrLocked) && !errors.Is(err, interlock.ErrRunFailed)
}

// errorType gives an error one of a few fixed values, as a metric needs. Each is the text of a known error, with underscores.
func errorType(err error) attribute.KeyValue {
	for _, known := range []error{
		interlock.ErrRunFailed, // This one is first, because it wraps whatever the function returned.
		interlock.ErrLeaseLost, interlock.ErrLocked, interlock.ErrDeadlock, interlock.ErrQueueFull, interlock.ErrNotReplicated,
		interlock.ErrClosed, interlock.ErrInvalid, interlock.ErrWrongKey, context.Canceled, context.DeadlineExceeded,
	} {
		if errors.Is(err, known) {
			return attribute.String("error.type", strings.ReplaceAll(known.Error(), " ", "_"))
		}
	}
	if errors.As(err, new(redis.Error)) || errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, redis.ErrClosed) {
		return attribute.String("error.type", "redis")
	}
	return attribute.String("error.type", "_OTHER")
}
