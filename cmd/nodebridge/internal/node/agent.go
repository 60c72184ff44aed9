package node

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/nodebridge/cmd/nodebridge/internal/node/host"
	"example.com/nodebridge/cmd/nodebridge/internal/node/relay"
	"example.com/nodebridge/cmd/nodebridge/internal/usage"
)

const (
	// syncInterval is how soon a rewritten file is wired again. Polling also sees what a watch
	// would miss: a changed symlink, and a daemon that has forgotten our link.
	syncInterval = time.Second
	// stuckAfter is far longer than a round in which every call to the bus times out.
	stuckAfter = time.Minute
	// firstTries covers a resolv.conf that is being written just as we start.
	firstTries = 10
)

func agentCommand() *cobra.Command {
	var (
		t      target
		health string
	)
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Keep this host wired for as long as the command runs",
		Long: `Runs the relay, wires the host to it, and wires it again when DHCP or a daemon undoes that.
On SIGTERM it unwires the host. This is what the DaemonSet runs, and what setup starts.`,
		Args: usage.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			h, settings, err := t.load()
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
			defer stop()
			a := agent{host: h, settings: settings, port: dnsPort, log: log.New(cmd.ErrOrStderr(), "", 0)}
			return a.run(ctx, health)
		},
	}
	t.addClusterFlags(cmd)
	t.addRootFlag(cmd)
	cmd.Flags().StringVar(&health, "health", "", "serve /live and /ready over HTTP on this `address:port`")
	return cmd
}

// agent keeps one host wired to its own relay.
type agent struct {
	host     *host.Host
	settings host.Settings
	port     uint16
	log      *log.Logger
	relay    *relay.Relay

	said     []string // what the log last said of the host
	listened bool
	ready    atomic.Bool
	lastSync atomic.Pointer[time.Time]
}

// run fails if the host cannot be wired at the start, and then leaves it unwired. Later faults are
// logged and retried. Either way the wiring does not outlive the relay that it points to.
func (a *agent) run(ctx context.Context, health string) (err error) {
	held, err := lock(a.host.Root)
	if err != nil {
		return err
	}
	defer held.Close()
	a.lastSync.Store(new(time.Now()))
	if health != "" {
		server, err := a.serveHealth(health)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	s := a.settings
	a.relay = relay.Start(relay.Options{ClusterDNS: netip.AddrPortFrom(s.ClusterDNS, a.port), Zone: s.Zone, Suffix: s.Suffix, Log: a.log})
	defer a.relay.Stop()
	defer func() {
		a.ready.Store(false)
		if undoErr := errors.Join(a.host.Unwire(), removeStatus(a.host.Root)); err == nil {
			err = undoErr
		} else if undoErr != nil {
			a.log.Printf("cannot unwire: %v", undoErr)
		}
	}()

	for range firstTries {
		if err = a.sync(ctx); !errors.Is(err, host.ErrChanged) {
			break
		}
	}
	if err != nil {
		return err
	}
	if err := writeStatus(a.host.Root, status{Settings: s, InPod: a.host.Root != ""}); err != nil {
		return err
	}
	a.log.SetFlags(log.LstdFlags | log.LUTC)
	for ticks := time.Tick(syncInterval); ; {
		a.ready.Store(err == nil)
		a.lastSync.Store(new(time.Now()))
		select {
		case <-ctx.Done():
			a.log.Print("stopping: unwiring the host")
			return nil
		case <-ticks:
		}
		if err = a.sync(ctx); err != nil && ctx.Err() == nil {
			a.say(a.standDown(err).Error())
		}
	}
}

// standDown unwires a host on which our wiring may now do harm. Any other fault leaves it in place.
func (a *agent) standDown(cause error) error {
	if _, unsafe := errors.AsType[*host.UnsupportedError](cause); unsafe {
		return errors.Join(cause, a.host.Unwire())
	}
	return cause
}

func (a *agent) sync(ctx context.Context) error {
	plan, err := a.host.Plan(ctx, a.settings)
	if err != nil {
		return err
	}
	if a.relay.Foreign() {
		// A stock CoreDNS that started here would inherit our loopback address, and forward to itself.
		return &host.UnsupportedError{
			Found:  fmt.Sprintf("cluster DNS %s is not running nodebridge with the suffix %s", a.settings.ClusterDNS, a.settings.Suffix),
			ByHand: "Run `nodebridge install` first, or give the Corefile's zone and suffix with --zone and --suffix.",
		}
	}
	var site []netip.AddrPort
	for _, addr := range plan.Site {
		site = append(site, netip.AddrPortFrom(addr, a.port))
	}
	a.relay.SetSite(site)

	// A killed agent leaves the host wired to sockets that we have yet to open.
	if !a.listened || !a.host.Wired(ctx, plan, a.settings) {
		if err := a.host.Wire(ctx, plan, a.settings, a.listen); err != nil {
			return err
		}
		a.said, a.listened = nil, true
	}
	a.say(append([]string{"wired " + plan.Found()}, plan.Warnings...)...)
	return nil
}

func (a *agent) listen(addr netip.Addr) error {
	return a.relay.Listen(netip.AddrPortFrom(addr, a.port))
}

// say logs a state once, however long it lasts.
func (a *agent) say(lines ...string) {
	if !slices.Equal(lines, a.said) {
		a.said = lines
		for _, line := range lines {
			a.log.Print(line)
		}
	}
}

// serveHealth reports on the agent alone: a restart would not mend a silent cluster.
func (a *agent) serveHealth(address string) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--health: %w", err)
	}
	mux := http.NewServeMux()
	for path, ok := range map[string]func() bool{
		"/ready": a.ready.Load,
		"/live":  func() bool { return time.Since(*a.lastSync.Load()) < stuckAfter },
	} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if !ok() {
				http.Error(w, "see the agent's log", http.StatusServiceUnavailable)
			}
		})
	}
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second}
	go func() { _ = server.Serve(listener) }() // the liveness probe notices
	return server, nil
}
