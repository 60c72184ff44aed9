package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	busSocket   = "/run/dbus/system_bus_socket"
	busName     = "org.freedesktop.resolve1"
	managerPath = "/org/freedesktop/resolve1"
	// busTimeout bounds one conversation with the daemon, which takes milliseconds.
	busTimeout = 3 * time.Second
	// linkNotice is how often we ask whether the daemon has heard of a new link.
	linkNotice = 50 * time.Millisecond
)

// resolved gives systemd-resolved a link of our own. A global server would get outside names too,
// and would land in the file that the kubelet hands to CoreDNS. Nothing is stored, so nothing
// outlasts a reboot.
type resolved struct {
	root Root
	conn *dbus.Conn
}

type linkServer struct {
	Family  int32
	Address []byte
}

type linkDomain struct {
	Name      string
	RouteOnly bool
}

func linkServers() []linkServer { return []linkServer{{syscall.AF_INET, LinkAddr.AsSlice()}} }

func linkDomains(s Settings) (list []linkDomain) {
	for _, name := range s.domains() {
		list = append(list, linkDomain{name, name != s.Suffix})
	}
	return list
}

func (r *resolved) connect() error {
	if r.conn != nil && r.conn.Connected() {
		return nil
	}
	socket, err := net.DialTimeout("unix", r.root.Join(busSocket), busTimeout)
	if err != nil {
		return err
	}
	_ = socket.SetDeadline(time.Now().Add(busTimeout)) // the handshake has no deadline of its own
	conn, err := dbus.NewConn(socket)
	if err == nil {
		err = conn.Auth(nil)
	}
	if err == nil {
		err = conn.Hello()
	}
	if err != nil {
		socket.Close()
		return err
	}
	r.conn = conn
	return socket.SetDeadline(time.Time{})
}

// call never starts a daemon that the operator has stopped.
func (r *resolved) call(ctx context.Context, path dbus.ObjectPath, method string, args ...any) *dbus.Call {
	if err := r.connect(); err != nil {
		return &dbus.Call{Err: err}
	}
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	return r.conn.Object(busName, path).CallWithContext(ctx, method, dbus.FlagNoAutoStart, args...)
}

func (r *resolved) property(ctx context.Context, path dbus.ObjectPath, kind, name string, value any) error {
	return r.call(ctx, path, "org.freedesktop.DBus.Properties.Get", busName+"."+kind, name).Store(value)
}

func (r *resolved) linkPath(ctx context.Context, index int32) (path dbus.ObjectPath, err error) {
	err = r.call(ctx, managerPath, busName+".Manager.GetLink", index).Store(&path)
	return path, err
}

func (r *resolved) Running(ctx context.Context) bool {
	return r.call(ctx, managerPath, "org.freedesktop.DBus.Peer.Ping").Err == nil
}

func (r *resolved) HasLink() bool { return findLink() != nil }

func (r *resolved) Detach() error { return deleteLink() }

func (r *resolved) Attached(ctx context.Context, s Settings) bool {
	index, ok := linkIsUp()
	if !ok {
		return false
	}
	var (
		servers      []linkServer
		domains      []linkDomain
		defaultRoute bool
	)
	path, err := r.linkPath(ctx, index)
	return err == nil &&
		r.property(ctx, path, "Link", "DNS", &servers) == nil && reflect.DeepEqual(servers, linkServers()) &&
		r.property(ctx, path, "Link", "Domains", &domains) == nil && slices.Equal(domains, linkDomains(s)) &&
		r.property(ctx, path, "Link", "DefaultRoute", &defaultRoute) == nil && !defaultRoute &&
		r.hasSiteServer(ctx) == nil
}

// hasSiteServer guards a host that lives on FallbackDNS, which the daemon drops once any link has a server.
func (r *resolved) hasSiteServer(ctx context.Context) error {
	var servers []struct {
		Link, Family int32
		Address      []byte
	}
	if err := r.property(ctx, managerPath, "Manager", "DNS", &servers); err != nil {
		return fmt.Errorf("cannot reach systemd-resolved over D-Bus: %w; see `systemctl status dbus systemd-resolved`", err)
	}
	for _, server := range servers {
		if !slices.Equal(server.Address, LinkAddr.AsSlice()) {
			return nil
		}
	}
	return &UnsupportedError{"systemd-resolved has no DNS server but its fallbacks, which it would stop using", "Give it the site's servers: DNS= in /etc/systemd/resolved.conf."}
}

func (r *resolved) Attach(ctx context.Context, s Settings, listen func() error) error {
	if err := r.hasSiteServer(ctx); err != nil {
		return err
	}
	index, err := makeLink()
	if err != nil {
		return err
	}
	if err := listen(); err != nil {
		return err
	}
	if r.Attached(ctx, s) {
		return nil
	}
	for deadline := time.Now().Add(busTimeout); time.Now().Before(deadline); time.Sleep(linkNotice) {
		if _, err := r.linkPath(ctx, index); err == nil {
			break
		}
	}
	// The server comes last, so that the link is at no time a route for outside names.
	for _, step := range []struct {
		method string
		value  any
	}{
		{"SetLinkDefaultRoute", false},
		{"SetLinkLLMNR", "no"},
		{"SetLinkMulticastDNS", "no"},
		{"SetLinkDNSSEC", "no"},
		{"SetLinkDNSOverTLS", "no"},
		{"SetLinkDomains", linkDomains(s)},
		{"SetLinkDNS", linkServers()},
	} {
		if err := r.call(ctx, managerPath, busName+".Manager."+step.method, index, step.value).Err; err != nil {
			return fmt.Errorf("systemd-resolved refuses %s: %w%s", step.method, err, busAdvice(err))
		}
	}
	return nil
}

func busAdvice(err error) string {
	switch refusal, _ := errors.AsType[dbus.Error](err); refusal.Name {
	case "org.freedesktop.DBus.Error.UnknownMethod":
		return "; this needs systemd 240 or later"
	case busName + ".LinkBusy":
		return "; give " + LinkName + " a .network file with Unmanaged=yes"
	}
	return ""
}
