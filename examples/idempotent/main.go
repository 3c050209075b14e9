// Command idempotent serves payments that a client can safely repeat, with the header Idempotency-Key.
// It then sends itself a few requests.
package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/interlock/interlock"
)

type handler struct {
	locks *interlock.Client
	// pay must pass the key on to the payment provider. Once runs it again if a process
	// dies or times out between paying and recording, and only the provider can know that it has paid.
	pay func(ctx context.Context, key string, order []byte) (receipt []byte, err error)
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// In a real service, put the caller's account into the name too, so that callers cannot read each other's receipts.
	key := r.Header.Get("Idempotency-Key")
	order, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || key == "" || len(key) > 200 {
		http.Error(w, "send an Idempotency-Key of up to 200 bytes, and a body of up to 1 MiB", http.StatusBadRequest)
		return
	}
	// The record begins with a hash of the order, to notice a key that is used for another order.
	hash := sha256.Sum256(order)
	// With a run timeout, the payment goes on when its client disconnects, and a retry gets its receipt.
	payment := h.locks.Once("example:payment:"+key, 24*time.Hour, interlock.WithRunTimeout(30*time.Second))
	record, _, err := payment.Do(r.Context(), func(ctx context.Context) ([]byte, error) {
		receipt, err := h.pay(ctx, key, order)
		return append(hash[:], receipt...), err
	})
	receipt, sameOrder := bytes.CutPrefix(record, hash[:])
	switch {
	case err != nil:
		http.Error(w, "try again with the same key", http.StatusServiceUnavailable)
	case !sameOrder:
		http.Error(w, "the key was used for another order", http.StatusUnprocessableEntity)
	default:
		_, _ = w.Write(receipt)
	}
}

func main() {
	locks := interlock.New(connect())
	defer func() { _ = locks.Shutdown(context.Background()) }() // Unlike Close, it lets payments in progress finish.
	impatient, disconnect := context.WithCancel(context.Background())
	server := httptest.NewServer(handler{locks: locks, pay: func(ctx context.Context, _ string, order []byte) ([]byte, error) {
		fmt.Printf("paying %s\n", order)
		disconnect()
		select {
		case <-time.After(100 * time.Millisecond):
			return fmt.Appendf(nil, "paid %s\n", order), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}})
	defer server.Close()

	key := fmt.Sprint(time.Now().UnixNano())
	post(impatient, server.URL, key, "10 euros")
	post(context.Background(), server.URL, key, "10 euros")
	post(context.Background(), server.URL, key, "99 euros")
}

func post(ctx context.Context, url, key, order string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(order))
	if err != nil {
		log.Fatal(err)
	}
	request.Header.Set("Idempotency-Key", key)
	response, err := http.DefaultClient.Do(request)
	if errors.Is(err, context.Canceled) {
		fmt.Println("disconnected")
		return
	} else if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	fmt.Printf("%d %s", response.StatusCode, body)
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
