package interlockotel_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlockotel"
)

// checkExportable checks every text of the spans, and returns how many spans have a description.
func checkExportable(t *testing.T, spans *tracetest.SpanRecorder) (described int) {
	t.Helper()
	for _, span := range spans.Ended() {
		texts := []string{span.Name(), span.Status().Description}
		for _, attr := range span.Attributes() {
			texts = append(texts, attr.Value.AsString())
		}
		for _, text := range texts {
			if !utf8.ValidString(text) {
				t.Errorf("%.60q is not UTF-8", text)
			}
			if len(text) > 4096 {
				t.Errorf("%.60q has %d bytes", text, len(text))
			}
		}
		if span.Status().Description != "" {
			described++
		}
	}
	return described
}

func TestAFailedRunHasOnlyExportableTexts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks, spans, _ := observed(t, interlock.WithOwner("owner \xff"))
		once := locks.Once("name \xff", time.Hour, interlock.WithRetryAfter(time.Minute), interlock.WithMetadata(map[string]string{"key \xff": "value \xff"}))
		for range 2 { // The second call gets the recorded failure.
			_, _, _ = once.Do(t.Context(), func(context.Context) ([]byte, error) { return nil, errors.New("bad \xff\xfe") })
		}
		synctest.Wait()
		if described := checkExportable(t, spans); described != 2 {
			t.Errorf("%d spans have a description, want 2", described)
		}
	})
}

func TestLongTextsAreCutBetweenCharacters(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	observe := interlockotel.Observer(interlockotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	for _, text := range []string{strings.Repeat("€", 1<<20), strings.Repeat("a\xff", 1<<20)} {
		observe(t.Context(), interlock.Event{Kind: interlock.EventFailed, Name: text, Err: errors.New(text)})
	}
	if described := checkExportable(t, spans); described != 2 {
		t.Errorf("%d spans have a description, want 2", described)
	}
}
