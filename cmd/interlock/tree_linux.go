package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// targets returns the arguments for kill(2) that reach each process of the tree once.
//
// Where it can, it names a whole process group, as a negative number. A signal to a group also
// reaches the children that its members have started since /proc was read. A process that shares its
// group with processes outside the tree is named by its own id.
func (t tree) targets() []int {
	all := readProcesses()
	inTree := t.members(all)
	sharedGroups := map[int]bool{}
	for _, p := range all {
		if !inTree[p.pid] {
			sharedGroups[p.group] = true
		}
	}
	var targets []int
	if t.group != 0 && !sharedGroups[t.group] {
		targets = append(targets, -t.group) // /proc may hide its members.
	}
	for _, p := range all {
		if !inTree[p.pid] {
			continue
		}
		// To kill(2), -1 and 0 are not groups of these numbers.
		if sharedGroups[p.group] || p.group <= 1 {
			targets = append(targets, p.pid)
		} else {
			targets = append(targets, -p.group)
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// members returns the ids of the processes that are in the tree.
func (t tree) members(all []process) map[int]bool {
	children := map[int][]int{}
	for _, p := range all {
		children[p.parent] = append(children[p.parent], p.pid)
	}
	members := map[int]bool{}
	pending := slices.DeleteFunc(children[os.Getpid()], func(pid int) bool { return slices.Contains(t.unrelated, pid) })
	for ; len(pending) > 0; pending = pending[1:] {
		if pid := pending[0]; !members[pid] {
			members[pid] = true
			pending = append(pending, children[pid]...)
		}
	}
	return members
}

// ownChildren returns the ids of this process's children.
func ownChildren() (children []int) {
	self := os.Getpid()
	for _, p := range readProcesses() {
		if p.parent == self {
			children = append(children, p.pid)
		}
	}
	return children
}

type process struct{ pid, parent, group int }

// readProcesses lists the processes of the machine. It lists none if /proc belongs to another PID
// namespace, because the ids there would name other processes here.
func readProcesses() (all []process) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	entries, _ := os.ReadDir("/proc") // After an error, the entries that were read are still of use.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			continue // It has just ended.
		}
		// The file reads "pid (name) state parent group ...", and the name may contain any character.
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		p := process{pid: pid}
		var state string
		if _, err := fmt.Sscan(string(afterName), &state, &p.parent, &p.group); err == nil {
			all = append(all, p)
		}
	}
	return all
}

// adoptOrphans makes this process a subreaper. A descendant whose parent ends then becomes a child
// of this process and not of init, so no descendant can leave the tree.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // If a sandbox refuses, the process group is still followed.
}

// dieWithParent has the kernel kill the command if the guard dies. That matters when interlock is
// killed together with the guard.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// ownExecutable returns a path that leads to this program even after its file is replaced or removed.
func ownExecutable() (string, error) { return "/proc/self/exe", nil }

// setProcessName sets the name that ps and top show, which would otherwise be "exe".
func setProcessName(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // Nothing depends on it.
}
