package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestSummarize(t *testing.T) {
	cases := []struct {
		name   string
		events []string // An action and a test.
		totals string
		ok     bool
	}{
		{"subtests are not counted", []string{"run T/A", "pass T/A/x", "pass T/A", "skip T/B", "pass T", "pass "}, "1 passed, 0 failed, 1 skipped", true},
		{"a test fails", []string{"pass T/A", "fail T/B", "fail T", "fail "}, "1 passed, 1 failed, 0 skipped", false},
		{"a test never ends", []string{"pass T/A", "run T/B", "fail "}, "1 passed, 1 failed, 0 skipped", false},
		{"the set-up fails", []string{"run T", "fail T", "fail "}, "0 passed, 0 failed, 0 skipped", false},
		{"nothing runs", []string{"skip T/A", "pass T", "pass "}, "0 passed, 0 failed, 1 skipped", false},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			var in, out strings.Builder
			for _, e := range c.events {
				action, test, _ := strings.Cut(e, " ")
				fmt.Fprintf(&in, "{\"Action\": %q, \"Test\": %q}\n", action, test)
			}
			ok := summarize(strings.NewReader(in.String()), &out)
			if ok != c.ok || !strings.HasSuffix(out.String(), "conformance: "+c.totals+"\n") {
				t.Errorf("got %v and\n%s", ok, &out)
			}
		})
	}
}
