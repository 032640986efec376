package layout

import (
	"cmp"
	"syscall"
)

// JobTasksWithFiles lists the tasks of jobs whose directories hold anything. It removes those that are empty.
func (d Dir) JobTasksWithFiles() (keys []Key, _ error) {
	services, problem := d.Services()
	for _, service := range services {
		if !d.IsJob(service) {
			continue
		}
		problem = cmp.Or(problem, d.eachTask(service, func(key Key, isLog bool) {
			if !isLog && syscall.Rmdir(d.Task(key)) != nil {
				keys = append(keys, key)
			}
		}))
	}
	return keys, problem
}
