package host

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"
)

// kubeletFiles are where kubeadm, EKS, k3s and RKE2 keep the kubelet's configuration.
var kubeletFiles = []string{
	"/var/lib/kubelet/config.yaml",
	"/etc/kubernetes/kubelet/config.json",
	"/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf",
	"/var/lib/rancher/rke2/agent/etc/kubelet.conf.d/00-rke2-defaults.conf",
}

// KubeletDNS gives the cluster DNS address and the zone that this host's kubelet tells pods. Either may be empty.
func (h *Host) KubeletDNS() (address, zone string) {
	flags := h.kubeletFlags()
	address, _, _ = strings.Cut(flags["--cluster-dns"], ",")
	zone = flags["--cluster-domain"]
	for _, file := range append([]string{flags["--config"]}, kubeletFiles...) {
		var config struct {
			ClusterDNS    []string `json:"clusterDNS"`
			ClusterDomain string   `json:"clusterDomain"`
		}
		if text, err := h.Root.Read(file); err == nil && yaml.Unmarshal([]byte(text), &config) == nil && len(config.ClusterDNS) > 0 {
			return cmp.Or(address, config.ClusterDNS[0]), cmp.Or(zone, config.ClusterDomain)
		}
	}
	return address, zone
}

// kubeletFlags reads the running kubelet's command line.
func (h *Host) kubeletFlags() map[string]string {
	files, _ := filepath.Glob(h.Root.Join("/proc/[0-9]*/cmdline"))
	for _, file := range files {
		data, _ := os.ReadFile(file) // the process may have ended
		args := strings.Split(string(data), "\x00")
		if path.Base(args[0]) != "kubelet" || !isHostProcess(filepath.Dir(file)) {
			continue
		}
		flags := map[string]string{}
		for i, arg := range args {
			if name, value, ok := strings.Cut(arg, "="); ok {
				flags[name] = value
			} else if i+1 < len(args) {
				flags[arg] = args[i+1]
			}
		}
		return flags
	}
	return nil
}

// isHostProcess tells the kubelet from a namesake that a user or a pod runs.
func isHostProcess(dir string) bool {
	status, _ := os.ReadFile(filepath.Join(dir, "status"))
	var root, nested bool
	for line := range strings.Lines(string(status)) {
		switch fields := strings.Fields(line); {
		case len(fields) > 1 && fields[0] == "Uid:":
			root = fields[1] == "0"
		case len(fields) > 2 && fields[0] == "NSpid:":
			nested = true
		}
	}
	return root && !nested
}
