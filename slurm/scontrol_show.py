"""`scontrol show`. Each record is a list of lines of KEY=VALUE words."""

from __future__ import annotations

import os
import time

from ..events.errors import quoted
from .amounts import count_noted, gres_asked, least_cpus, least_memory, tres_text
from .dependencies import format_dependencies
from .hostlists import expand_hosts, fold_hosts, names_host
from .indexes import job_words, service_words
from .job_request import KILL_WAIT_SECONDS
from .link import Link
from .machine import describe_machine
from .messages import CLUSTER, DEFAULT_QOS, SLURM_RELEASE, SlurmError, printable
from .moments import format_moment
from .rows import (
    ID_FIELDS,
    REMEMBERED_SECONDS,
    STATES,
    begin_ahead,
    derived_exit,
    elapsed,
    eligible,
    expected_end,
    fetch,
    in_partitions,
    job_id,
    node_of,
    note,
    oversubscribe_of,
    partition_shown,
    priority_of,
    private_note,
    reason_of,
    running_steps,
    script_step,
    start_of,
    stream_path,
    task_id,
)
from .values import MIB, long_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .rows import Row

Records = list[list[str]]

_JOB_FIELDS = f"""{ID_FIELDS} title user uid group gid priority status reason awaits either requeue attempt has_terminal
    exit_code signal limit submitted begin freed started ended queue cpus memory gpus gpu_ids notes private_notes
    paths steps"""
_GRES = {"TresPerJob": "gpus", "TresPerNode": "gpus-per-node", "TresPerTask": "gpus-per-task"}


def show_jobs(link: Link, name: str, details: bool) -> Records:
    jobs = service_words(job_words([name]))
    rows = fetch(link, _JOB_FIELDS, jobs=jobs, ended_within=None if jobs else REMEMBERED_SECONDS)
    if jobs and not rows:
        raise SlurmError(f"Invalid job id specified: there is no job {name}")
    return [_job(row, details) for row in rows]


def _job(row: Row, details: bool) -> list[str]:
    array = f" ArrayJobId={row['array']} ArrayTaskId={task_id(row)}" if row["array"] else ""
    throttle = f" ArrayTaskThrottle={row['throttle']}" if row["throttle"] else ""
    node, ready = node_of(row), format_moment(eligible(row))
    start = start_of(row) or begin_ahead(row)
    ending = row if row["status"] == "failed" else script_step(row)
    memory = f"MinMemory{'CPU' if 'mem-per-cpu' in row['notes'] else 'Node'}={least_memory(row)}"
    mail = f"MailUser={note(row, 'mail-user', printable(row['user']))} MailType={note(row, 'mail-type')}"
    lines = [
        f"JobId={row['number']}{array}{throttle} JobName={printable(row['title'])}",
        printable(f"UserId={row['user']}({row['uid']}) GroupId={row['group']}({row['gid']}) MCS_label=N/A"),
        f"Priority={priority_of(row)} Nice={-row['priority']} Account={note(row, 'account')}"
        f" QOS={note(row, 'qos', DEFAULT_QOS)}",
        f"JobState={STATES[row['status']][1]} Reason={reason_of(row)}"
        f" Dependency={format_dependencies(row['awaits'], row['either'])}",
        f"Requeue={int(row['requeue'])} Restarts={max(row['attempt'] - 1, 0)} BatchFlag={int(not row['has_terminal'])}"
        f" Reboot=0 ExitCode={ending['exit_code']}:{ending['signal']}",
        f"DerivedExitCode={derived_exit(row)}" * details,
        f"RunTime={long_span(elapsed(row))} TimeLimit={_limit(row['limit'])} TimeMin=N/A",
        f"SubmitTime={format_moment(row['submitted'] // 1000)} EligibleTime={ready}",
        f"AccrueTime={ready}",
        f"StartTime={format_moment(start)} EndTime={format_moment(expected_end(row))} Deadline=N/A",
        "SuspendTime=None SecsPreSuspend=0",
        f"Partition={partition_shown(row)}",
        f"ReqNodeList={note(row, 'nodelist')} ExcNodeList={note(row, 'exclude')}",
        f"NodeList={node}",
        node and f"BatchHost={node}",
        f"NumNodes=1 NumCPUs={row['cpus']} NumTasks={count_noted(row, 'ntasks', 1)}"
        f" CPUs/Task={count_noted(row, 'cpus-per-task', 1)} ReqB:S:C:T=0:0:*:*",
        f"TRES={tres_text(row, billed=True)}",
        f"Socks/Node=* NtasksPerN:B:S:C={count_noted(row, 'ntasks-per-node', 0)}:0:*:* CoreSpec=*",
        _devices(row) if details and node else "",
        f"MinCPUsNode={least_cpus(row)} {memory} MinTmpDiskNode=0",
        "Features=(null) DelayBoot=00:00:00",
        f"OverSubscribe={oversubscribe_of(row)} Contiguous=0 Licenses=(null) Network=(null)",
        f"Command={private_note(row, 'command')}",
        f"WorkDir={private_note(row, 'workdir')}",
        f"Comment={note(row, 'comment')} " if "comment" in row["notes"] else "",
        *(f"Std{name}={stream_path(row, at)}" for name, at in (("Err", 2), ("In", 0), ("Out", 1))),
        *(f"{key}={asked}" for key, option in _GRES.items() if (asked := gres_asked(row, option))),
        mail if "mail-type" in row["notes"] else "",
    ]
    return list(filter(None, lines))


def _devices(row: Row) -> str:
    gres = f"gpu:{row['gpus']}(IDX:{printable(','.join(map(str, row['gpu_ids'])))})" if row["gpus"] else ""
    return f"  Nodes={row['host']} Mem={row['memory'] // MIB} GRES={gres}"


def _limit(seconds: float, none: str = "UNLIMITED") -> str:
    return long_span(int(seconds)) if seconds else none


def show_steps(link: Link, name: str) -> Records:
    words = job_words([name])
    jobs = service_words(words)
    steps = running_steps(fetch(link, f"{ID_FIELDS} uid queue steps", jobs=jobs, ended_within=0), words)
    if words and not steps:
        raise SlurmError(f"no step of {name} is running")
    return [
        [
            f"StepId={job_id(step)}.{step['step']} UserId={step['uid']} StartTime={format_moment(start_of(step))}"
            " TimeLimit=UNLIMITED",
            f"State=RUNNING Partition={partition_shown(step)} NodeList={step['host']}",
            f"Nodes=1 CPUs={step['cpus']} Tasks={step['tasks']} Name={printable(step['name'])} Network=(null)",
            f"TRES={tres_text(step)}",
        ]
        for step in steps
    ]


def show_node(link: Link, name: str) -> Records:
    node, partitions = describe_machine(link)
    if not all(names_host(name, node["host"])):
        raise SlurmError(f"there is no node {quoted(name)}: the one here is {node['host']}")
    drained = {"drained": "IDLE+DRAIN", "draining": "MIXED+DRAIN"}.get(node["state"])
    used = {"cpus": node["busy"], "memory": node["memory_used"], "gpus": node["gpus_used"]}
    lines = [
        f"NodeName={node['host']} CoresPerSocket={node['cpus']}",
        f"CPUAlloc={node['busy']} CPUEfctv={node['cpus']} CPUTot={node['cpus']} CPULoad={node['load']}",
        "AvailableFeatures=(null)",
        "ActiveFeatures=(null)",
        f"Gres={node['gres']}",
        f"NodeAddr={node['host']} NodeHostName={node['host']} Version={SLURM_RELEASE}",
        f"RealMemory={node['memory'] // MIB} AllocMem={node['memory_used'] // MIB} FreeMem={node['free']} Sockets=1",
        f"State={drained or node['state'].upper()} ThreadsPerCore=1 TmpDisk=0 Weight=1",
        f"Partitions={','.join(each['name'] for each in partitions)}",
        f"CfgTRES={tres_text(node, nodes=0)}",
        f"AllocTRES={tres_text(used, nodes=0)}",
    ]
    return [lines + [f"Reason={node['reason']}"] * bool(drained)]


def show_partitions(link: Link, name: str) -> Records:
    node, partitions = describe_machine(link)
    if name and not (partitions := [each for each in partitions if in_partitions(each["queue"], [name])]):
        raise SlurmError(f"there is no partition {quoted(name)}: sinfo lists them")
    return [
        [
            f"PartitionName={each['name']}",
            f"Default={'YES' if each['default'] else 'NO'} QoS=N/A",
            f"DefaultTime={_limit(each['default_limit'], 'NONE')} Hidden=NO",
            f"MaxNodes=UNLIMITED MaxTime={_limit(each['limit'])} MinNodes=0 MaxCPUsPerNode=UNLIMITED",
            f"Nodes={node['host']}",
            f"State={'DOWN' if each['paused'] else 'UP'} TotalCPUs={node['cpus']} TotalNodes=1",
            "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
            f"TRES={tres_text(node)}",
        ]
        for each in partitions
    ]


def show_config(link: Link) -> list[str]:
    node, _ = describe_machine(link)
    settings = {
        "AccountingStorageType": "accounting_storage/muster",
        "ClusterName": CLUSTER,
        "GresTypes": "gpu",
        "JobFileAppend": 0,
        "JobRequeue": 1,
        "KillWait": f"{KILL_WAIT_SECONDS} sec",
        "MaxArraySize": node["max_array_size"],
        "MinJobAge": f"{REMEMBERED_SECONDS} sec",
        "SLURM_VERSION": SLURM_RELEASE,
        "SlurmctldHost[0]": node["host"],
    }
    head = f"Configuration data as of {format_moment(int(time.time()))}"
    return [head, *(f"{name:<23} = {value}" for name, value in settings.items())]


def show_hosts(text: str, form: str) -> list[str]:
    if not (hosts := expand_hosts(text or os.environ.get("SLURM_JOB_NODELIST", ""))):
        raise SlurmError("name some hosts: there is no $SLURM_JOB_NODELIST")
    if form == "hostlistsorted":
        hosts = sorted(set(hosts), key=lambda host: (host.rstrip("0123456789"), len(host), host))
    return list(map(printable, hosts if form == "hostnames" else [fold_hosts(hosts)]))
