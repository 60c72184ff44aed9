package upstream

import (
	"errors"
	"os"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
)

// A server's metrics belong to it and not to a registry, so they go when a file drops the server.
const prefix = "coredns_nodebridge_"

var (
	stateDesc = prometheus.NewDesc(prefix+"upstream_state",
		"1 for the state that a server is in.", []string{"server", "to", "role", "state"}, nil)
	usableDesc = prometheus.NewDesc(prefix+"upstreams_usable",
		"Upstreams and fallbacks that are neither silent nor looping.", []string{"server"}, nil)
	fallbackDesc = prometheus.NewDesc(prefix+"fallback_in_use",
		"1 while no upstream is healthy and a fallback takes the queries.", []string{"server"}, nil)
)

type serverMetrics struct {
	results *prometheus.CounterVec
	latency prometheus.Histogram
	loops   prometheus.Counter
}

func newFailovers(label string) prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + "failovers_total",
		Help: "Times that a query went on to another attempt.", ConstLabels: prometheus.Labels{"server": label}})
}

func newServerMetrics(label string, e Endpoint, role Role) *serverMetrics {
	labels := prometheus.Labels{"server": label, "to": e.String(), "role": role.String()}
	return &serverMetrics{
		results: prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + "upstream_requests_total",
			Help: "Queries sent to a server, by result.", ConstLabels: labels}, []string{"result"}),
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{Name: prefix + "upstream_duration_seconds",
			Help: "The time that a server took to reply.", ConstLabels: labels, Buckets: prometheus.ExponentialBuckets(0.00025, 2, 14)}),
		loops: prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + "loops_total",
			Help: "Times that a server was found to loop.", ConstLabels: labels}),
	}
}

func (m *serverMetrics) count(reply *dns.Msg, err error, took time.Duration) {
	result := "error"
	switch {
	case err == nil:
		m.latency.Observe(took.Seconds())
		if result = "other"; reply.Rcode <= dns.RcodeRefused {
			result = dns.RcodeToString[reply.Rcode]
		}
	case os.IsTimeout(err):
		result = "timeout"
	case errors.Is(err, errLost):
		result = "abandoned"
	}
	m.results.WithLabelValues(result).Inc()
}

// Collect sends the Forwarder's metrics.
func (f *Forwarder) Collect(ch chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, on bool, labels ...string) {
		value := 0.0
		if on {
			value = 1
		}
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	r, label := f.roster.Load(), f.options.Label
	for _, s := range r.servers {
		current := s.state()
		for state := range Skipped {
			gauge(stateDesc, state == current, label, s.String(), s.role.String(), state.String())
		}
		s.metrics.results.Collect(ch)
		s.metrics.latency.Collect(ch)
		s.metrics.loops.Collect(ch)
	}
	healthy := count(r.servers[:r.split], func(s State) bool { return s == Healthy })
	gauge(fallbackDesc, healthy == 0 && count(r.servers[r.split:], State.awake) > 0, label)
	ch <- prometheus.MustNewConstMetric(usableDesc, prometheus.GaugeValue, float64(count(r.servers, State.awake)), label)
	f.failovers.Collect(ch)
}
