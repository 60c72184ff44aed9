package nodebridge

import (
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"example.com/nodebridge/plugin/nodebridge/names"
)

const metricPrefix = "coredns_nodebridge_"

// result is what became of a question that was ours to answer.
type result uint8

const (
	resultAnswer result = iota
	resultNoData
	resultNXDomain
	resultClash
	resultHeld
	resultOutside
	resultUndecided
	resultNotReady
)

var (
	resultLabels = [...]string{"answer", "nodata", "nxdomain", "clash", "held", "outside", "undecided", "not_ready"}
	askLabels    = [...]string{names.AskNode: "_node", names.AskWhy: "_why", names.AskCaller: "_caller", names.AskUpstreams: "_upstreams"}

	answers = promauto.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "answers_total",
		Help: "Questions that were ours to answer, by the name's form and the result."}, []string{"form", "result"})
	rejects = promauto.NewCounter(prometheus.CounterOpts{Name: metricPrefix + "max_concurrent_rejects_total",
		Help: "Queries refused because max_concurrent were being forwarded."})

	// formAnswers has the counters looked up beforehand. They also start at zero, so that an alert sees the first clash.
	formAnswers = func() (counters [names.FormMemberFull + 1][len(resultLabels)]prometheus.Counter) {
		for form := range counters {
			for result, label := range resultLabels {
				counters[form][result] = answers.WithLabelValues(names.Form(form).String(), label)
			}
		}
		return counters
	}()

	clashingDesc = newDesc("clashing_names", "Bare names that have no answer because several namespaces have them.")
	syncedDesc   = newDesc("index_synced", "1 once every resource has been listed.")
	verdictsDesc = newDesc("outside_verdicts", "Remembered verdicts on whether a name exists outside.")
	objectsDesc  = newDesc("index_objects", "Records in the index, with the places held for deleted members.", "resource")
	watchUpDesc  = newDesc("watch_up", "1 while a resource is being watched; at 0 its records are stale.", "resource")
	errorsDesc   = newDesc("watch_errors_total", "Failed attempts to list or watch a resource.", "resource")
)

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, append([]string{"server"}, labels...), nil)
}

// counted counts a reply, and returns it.
func counted(n *names.Name, form names.Form, result result, reply *dns.Msg) *dns.Msg {
	if n.Ask == names.AskRecords {
		formAnswers[form][result].Inc()
	} else {
		answers.WithLabelValues(askLabels[n.Ask], resultLabels[result]).Inc()
	}
	return reply
}

func resultOf(reply *dns.Msg) result {
	switch {
	case reply.Rcode == dns.RcodeNameError:
		return resultNXDomain
	case reply.Rcode != dns.RcodeSuccess:
		return resultNotReady
	case len(reply.Answer) == 0:
		return resultNoData
	}
	return resultAnswer
}

// collector reads the running blocks' state at each scrape, so nothing of an old Corefile lingers.
type collector struct{}

func init() { prometheus.MustRegister(collector{}) }

// Describe sends nothing, as the set of metrics changes with the Corefile.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (collector) Collect(ch chan<- prometheus.Metric) {
	for _, b := range currentBlocks() {
		if b.forwarder != nil {
			b.forwarder.Collect(ch)
		}
		if b.cluster != nil {
			b.collectCluster(ch)
		}
	}
}

func (b *block) collectCluster(ch chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{b.label}, labels...)...)
	}
	flag := map[bool]int{true: 1}
	var clashes int
	b.cluster.Read(func(t *names.Table) { clashes = b.Clashes(t) })
	gauge(clashingDesc, clashes)
	gauge(syncedDesc, flag[b.cluster.Synced()])
	gauge(verdictsDesc, b.cluster.verdicts.len())
	for _, s := range b.cluster.Status() {
		gauge(objectsDesc, s.Objects, s.Resource)
		gauge(watchUpDesc, flag[s.Up], s.Resource)
		ch <- prometheus.MustNewConstMetric(errorsDesc, prometheus.CounterValue, float64(s.Errors), b.label, s.Resource)
	}
}
