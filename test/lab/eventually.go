package lab

import (
	"fmt"
	"testing"
	"time"
)

// Eventually calls check until it returns nil. When the time is up, it fails the test with the last error.
func Eventually(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", timeout, err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// EventuallyEqual calls get until it returns want.
func EventuallyEqual(t testing.TB, timeout time.Duration, want string, get func() (string, error)) {
	t.Helper()
	Eventually(t, timeout, func() error {
		got, err := get()
		if err == nil && got != want {
			err = fmt.Errorf("got %q, want %q", got, want)
		}
		return err
	})
}
