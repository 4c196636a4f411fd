// Summary reads `go test -json` and prints one line for each conformance test, then the totals.
//
// The suite's own report counts a parallel test as passed before it has run, so this counts what
// the test binary says. It fails unless the whole run passed and some test ran.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
)

type event struct {
	Action  string
	Test    string
	Output  string
	Elapsed float64
}

func main() {
	if !summarize(os.Stdin, os.Stdout) {
		os.Exit(1)
	}
}

func summarize(in io.Reader, out io.Writer) bool {
	counts := map[string]int{}
	// Output by conformance test; that of the build and the suite's set-up is under "".
	logs := map[string]string{}
	running := map[string]bool{}
	passed := false

	for decoder := json.NewDecoder(in); ; {
		var e event
		if err := decoder.Decode(&e); err != nil {
			if err != io.EOF {
				passed = false
				fmt.Fprintln(out, "unreadable test output:", err)
			}
			break
		}
		_, path, _ := strings.Cut(e.Test, "/")
		name, _, isSubtest := strings.Cut(path, "/")
		logs[name] += e.Output
		switch {
		case e.Test == "" && e.Action == "pass":
			passed = true
		case name == "" || isSubtest:
		case e.Action == "run":
			running[name] = true
		case e.Action == "pass" || e.Action == "fail" || e.Action == "skip":
			delete(running, name)
			counts[e.Action]++
			if e.Action == "fail" {
				fmt.Fprint(out, logs[name])
			}
			fmt.Fprintf(out, "%s %s (%.0f s)\n", e.Action, name, e.Elapsed)
		}
	}

	// A panic or a timeout ends the binary without a verdict for the tests under way.
	for name := range running {
		counts["fail"]++
		fmt.Fprintf(out, "%sfail %s (did not finish)\n", logs[name], name)
	}
	if !passed {
		fmt.Fprint(out, logs[""])
	}
	fmt.Fprintf(out, "conformance: %d passed, %d failed, %d skipped\n",
		counts["pass"], counts["fail"], counts["skip"])
	return passed && counts["pass"] > 0 && counts["fail"] == 0
}
