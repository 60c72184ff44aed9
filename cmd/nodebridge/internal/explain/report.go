package explain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"text/tabwriter"

	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
)

// Report is what explain found. Its JSON form is an interface: fields are only ever added.
type Report struct {
	Name      string     `json:"name"`
	Object    *Object    `json:"object,omitempty"`
	Nodes     Verdict    `json:"nodes"`
	Pods      Verdict    `json:"pods"`
	Placement *Placement `json:"placement,omitempty"`
	Problems  []Problem  `json:"problems"`
	Notes     []string   `json:"notes"`

	// outside tells that the upstreams decide, so the name may well resolve.
	outside bool
}

// Object is the Service or pod that a name means.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Verdict is what one kind of caller gets.
type Verdict struct {
	Resolves  bool         `json:"resolves"`
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Detail    string       `json:"detail"`
}

// Placement is where a member runs, and where its volumes let it.
type Placement struct {
	// Node is empty while the pod is not scheduled.
	Node string `json:"node"`
	// Tied tells that its volumes rule out some Nodes, or all.
	Tied bool `json:"tied"`
	// Candidates are the Nodes that suit all of its volumes, if it is tied.
	Candidates []string `json:"candidates,omitempty"`
	Detail     string   `json:"detail"`
}

// Problem is something wrong, with its fix.
type Problem struct {
	Code string `json:"code"`
	Text string `json:"text"`
	Fix  string `json:"fix"`
}

func (r *Report) problem(code, text, fix string) {
	r.Problems = append(r.Problems, Problem{code, text, fix})
}

func (r *Report) notef(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Report) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func (r *Report) writeText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(label, text string) {
		fmt.Fprintf(table, "%s\t%s\n", label, terminal.Safe(strings.Join(strings.Fields(text), " ")))
	}
	row("Name", r.Name)
	if o := r.Object; o != nil {
		row("Means", o.Kind+" "+o.Namespace+"/"+o.Name)
	}
	row("Nodes", r.Nodes.Detail)
	row("Pods", r.Pods.Detail)
	if p := r.Placement; p != nil {
		row("Runs on", cmp.Or(p.Node, "no node yet"))
		row("Volumes", p.Detail)
	}
	for _, p := range r.Problems {
		row("Problem", p.Text)
		row("  Fix", p.Fix)
	}
	for _, note := range r.Notes {
		row("Note", note)
	}
	return table.Flush()
}
