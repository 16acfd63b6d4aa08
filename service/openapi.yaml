openapi: 3.1.0
info:
  title: Muster
  version: "1"
  description: >-
    Times are RFC 3339 in UTC, spans are in seconds, and resources are in base units. A read sees every write
    acknowledged before it. Answers may gain fields. A request refused with 429 or 503 had no effect.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers: [{url: /}]
security: [{token: []}]
tags:
  - {name: service, description: The process itself.}
  - {name: cluster, description: "The present, and what the operator may change."}
  - {name: debugger, description: "The past. These change nothing, and the read-only token is enough."}
  - {name: jobs, description: "Jobs on the service's machine. A cluster's applications can only be listed."}
  - {name: page, description: "What the web page reads. They change with the page, so do not build on them."}

# Short names for what recurs below. The document is served with them written out.
x-shorthand:
  - &text {type: string}
  - &maybe-text {type: [string, "null"]}
  - &texts {type: array, items: *text}
  - &whole {type: integer}
  - &maybe-whole {type: [integer, "null"]}
  - &number {type: number}
  - &maybe-number {type: [number, "null"]}
  - &flag {type: boolean}
  - &time {type: string, format: date-time}
  - &maybe-time {type: [string, "null"], format: date-time}
  - &objects {type: array, items: {type: object}}
  - &maybe-object {type: [object, "null"]}
  - &resources {$ref: "#/components/schemas/Resources"}
  - &moment {$ref: "#/components/schemas/Moment"}
  - &reason {$ref: "#/components/schemas/Reason"}
  - &changes {type: array, items: {$ref: "#/components/schemas/Change"}}
  - &queues {type: array, items: {$ref: "#/components/schemas/Queue"}}
  - &nodes {type: array, items: {$ref: "#/components/schemas/Node"}}
  - &job {$ref: "#/components/schemas/Job"}
  - &refused {$ref: "#/components/responses/Refused"}
  - &at {$ref: "#/components/parameters/at"}
  - &from {$ref: "#/components/parameters/from"}
  - &to {$ref: "#/components/parameters/to"}
  - &name {$ref: "#/components/parameters/name"}
  - &job-name {$ref: "#/components/parameters/job"}
  - &wait {$ref: "#/components/parameters/wait"}
  - &config-body {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ConfigText"}}}}

paths:
  /muster/v1/openapi.json:
    get:
      operationId: getOpenApi
      tags: [service]
      summary: This document.
      responses:
        "200": {description: OpenAPI 3.1., content: {application/json: {schema: {type: object}}}}
        default: *refused
  /muster/v1/live:
    get:
      operationId: getLiveness
      tags: [service]
      summary: Whether the scheduler's loop turns.
      security: []
      responses:
        "200": {description: It does., content: {application/json: {schema: {properties: {live: *flag}}}}}
        default: *refused
  /muster/v1/ready:
    get:
      operationId: getReadiness
      tags: [service]
      summary: Whether it has reconciled, can write its log and can answer reads.
      security: []
      responses:
        "200": &readiness
          description: "`reason` is empty when it is ready."
          content: {application/json: {schema: {required: [ready], properties: {ready: *flag, reason: *text}}}}
        "503": *readiness
        default: *refused
  /muster/v1/health:
    get:
      operationId: getHealth
      tags: [service]
      summary: All that an operator should look into.
      responses:
        "200":
          description: Healthy or not.
          content:
            application/json:
              schema:
                required: [healthy, problems]
                properties:
                  {healthy: *flag, problems: *texts, seq: *whole, waiting_commands: *whole, url: *maybe-text,
                   pid: *whole, follower_pid: *maybe-whole}
        default: *refused
  /muster/v1/metrics:
    get:
      operationId: getMetrics
      tags: [service]
      summary: Muster's own metrics. /ws/v1/metrics adds YuniKorn's.
      responses:
        "200": {description: Prometheus's text format., content: {text/plain: {schema: *text}}}
        default: *refused

  /muster/v1/queues:
    get:
      operationId: listQueues
      tags: [cluster]
      summary: Every queue, parents first.
      responses:
        "200": {description: The queues., content: {application/json: {schema: *queues}}}
        default: *refused
  /muster/v1/nodes:
    get:
      operationId: listNodes
      tags: [cluster]
      summary: Every node.
      responses:
        "200": {description: The nodes., content: {application/json: {schema: *nodes}}}
        default: *refused
  /muster/v1/config:
    get:
      operationId: getConfig
      tags: [cluster]
      summary: The configuration in force.
      responses:
        "200":
          description: As it was written.
          content: {application/json: {schema: {required: [text], properties: {text: *text, checksum: *text}}}}
        default: *refused
    put:
      operationId: putConfig
      tags: [cluster]
      summary: Put a configuration in force. A refused one changes nothing.
      requestBody: *config-body
      responses:
        "200":
          description: It is in force.
          content:
            application/json:
              schema:
                properties:
                  changed: *flag
                  checksum: *text
                  draining: {type: array, items: {properties: {partition: *text, queue: *text}}}
        default: *refused
  /muster/v1/releases:
    get:
      operationId: listReleases
      tags: [cluster]
      summary: Releases that await acknowledgement, oldest first.
      responses:
        "200":
          description: The releases.
          content:
            application/json:
              schema:
                type: array
                items:
                  properties:
                    {key: *text, application: *text, node: *text, reason: *text, requested_at: *time,
                     waited_seconds: *number, overdue: *flag}
        default: *refused
  /muster/v1/releases/force:
    post:
      operationId: forceReleases
      tags: [cluster]
      summary: Stand in for acknowledgements that never came.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [keys]
              additionalProperties: false
              properties: {keys: {type: array, items: *text, minItems: 1}}
      responses:
        "200":
          description: Those that were still outstanding.
          content: {application/json: {schema: {properties: {forced: *texts, seq: *whole}}}}
        default: *refused
  /muster/v1/resume:
    post:
      operationId: resumeApplication
      tags: [cluster]
      summary: Schedule again an application that was set aside after a fault.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              {type: object, required: [application], additionalProperties: false, properties: {application: *text}}
      responses:
        "200":
          description: It is back.
          content: {application/json: {schema: {properties: {resumed: *text, seq: *whole}}}}
        default: *refused

  /muster/v1/why:
    get:
      operationId: why
      tags: [debugger]
      summary: Why something waits, or waited.
      parameters: [*name, *at]
      responses:
        "200":
          description: What `muster why --json` prints.
          content:
            application/json:
              schema:
                required: [at, application, summary]
                properties:
                  at: *moment
                  application: {type: [string, "null"], description: Null for a pod that the scheduler does not have.}
                  ask: *maybe-text
                  queue: *maybe-text
                  user: *maybe-text
                  state: *maybe-text
                  waiting: *flag
                  never: {type: boolean, description: It would wait even if all other work ended.}
                  summary: *text
                  waits:
                    type: array
                    items:
                      properties: {asks: *whole, keys: *texts, need: *resources, reasons: {type: array, items: *reason}}
                  releases: *objects
                  gang_deadline: *maybe-time
                  ahead: *maybe-object
                  preemption: *maybe-object
                  position: *maybe-whole
                  estimated_start: *maybe-time
                  change: {type: [object, "null"], description: A change that would let it start.}
        default: *refused
  /muster/v1/history:
    get:
      operationId: history
      tags: [debugger]
      summary: An application's story, up to a moment.
      parameters: [*name, *at]
      responses:
        "200":
          description: What `muster history --json` prints.
          content:
            application/json:
              schema:
                required: [application, story]
                properties:
                  at: *moment
                  application: *text
                  complete: {type: boolean, description: False if retention has dropped its start.}
                  story: {type: array, items: {properties: {seq: *whole, time: *time, kind: *text, text: *text}}}
        default: *refused
  /muster/v1/state:
    get:
      operationId: state
      tags: [debugger]
      summary: The cluster at a moment.
      parameters: [*at, {name: asks, in: query, description: List every ask too., schema: *flag}]
      responses:
        "200":
          description: What `muster state --json` prints.
          content:
            application/json:
              schema:
                required: [at, queues, nodes, applications]
                properties:
                  at: *moment
                  config_checksum: *text
                  shadow: *flag
                  reconciling: *flag
                  queues: *queues
                  nodes: *nodes
                  applications:
                    type: array
                    items:
                      properties:
                        {name: *text, partition: *text, queue: *text, user: *text, state: *text, since: *time,
                         allocations: *whole, placeholders: *whole, pending_asks: *whole, used: *resources,
                         pending: *resources}
                  finished_applications: *whole
                  asks:
                    type: [array, "null"]
                    items:
                      properties:
                        {key: *text, application: *text, resources: *resources, placeholder: *flag, node: *maybe-text,
                         reserved: *maybe-text, releasing: *maybe-text}
        default: *refused
  /muster/v1/diff:
    get:
      operationId: diff
      tags: [debugger]
      summary: What changed between two moments.
      parameters: [{name: from, in: query, required: true, schema: {$ref: "#/components/schemas/When"}}, *to]
      responses:
        "200":
          description: What `muster diff --json` prints.
          content:
            application/json:
              schema:
                properties:
                  {from: *moment, to: *moment, config: {type: array}, queues: *changes, nodes: *changes,
                   applications: *changes, allocations_started: *texts, allocations_ended: *texts}
        default: *refused
  /muster/v1/turn:
    get:
      operationId: turn
      tags: [debugger]
      summary: One turn with its events.
      parameters: [*at, {name: by, in: query, description: "So many turns on, or back.", schema: *whole}]
      responses:
        "200": {description: The turn., content: {application/json: {schema: {$ref: "#/components/schemas/Turn"}}}}
        default: *refused
  /muster/v1/find:
    get:
      operationId: find
      tags: [debugger]
      summary: The next turn that meets a condition.
      parameters:
        - {name: condition, in: query, required: true, schema: *text, example: app=train state=Running}
        - *at
        - {name: backwards, in: query, schema: *flag}
      responses:
        "200":
          description: The turn, or null if there is none.
          content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Turn"}, {type: "null"}]}}}
        default: *refused
  /muster/v1/log:
    get:
      operationId: log
      tags: [debugger]
      summary: A page of events.
      parameters:
        - {name: app, in: query, schema: *text}
        - {name: ask, in: query, schema: *text}
        - {name: queue, in: query, schema: *text}
        - {name: node, in: query, schema: *text}
        - {name: type, in: query, schema: *texts, example: [Allocated]}
        - *from
        - *to
        - {name: after, in: query, description: The `after` of the page before., schema: *whole}
        - {name: follow, in: query, description: Allow a name that has not shown yet., schema: *flag}
      responses:
        "200":
          description: While `more` is true, ask again with `after`.
          content:
            application/json:
              schema:
                required: [entries, after, more]
                properties:
                  entries:
                    type: array
                    items: {properties: {seq: *whole, time: *time, cause: *text, event: {type: object}, text: *text}}
                  after: *whole
                  more: *flag
        default: *refused
  /muster/v1/usage:
    get:
      operationId: usage
      tags: [debugger]
      summary: Resource-seconds over a period.
      parameters: [{name: by, in: query, schema: {type: string, enum: [queue, user], default: queue}}, *from, *to]
      responses:
        "200":
          description: What `muster usage --json` prints.
          content:
            application/json:
              schema:
                properties:
                  by: *text
                  from: *time
                  to: *time
                  usage:
                    type: array
                    items:
                      properties:
                        {name: *text, resource: *text, used_seconds: *number, placeholder_seconds: *number,
                         preempted_seconds: *number}
        default: *refused
  /muster/v1/plan:
    post:
      operationId: plan
      tags: [debugger]
      summary: What loading a configuration would do.
      parameters: [*at]
      requestBody: *config-body
      responses:
        "200":
          description: What `muster config plan --json` prints.
          content:
            application/json:
              schema:
                properties:
                  {at: *moment, changed: *flag, partitions: {type: array}, queues: *changes, over_max: *objects,
                   placed_differently: *objects, failed: {type: array}, stranded: {type: array},
                   horizon_seconds: *number, started: *objects, no_longer_started: *objects, preempted: *objects}
        default: *refused
  /muster/v1/whatif:
    post:
      operationId: whatif
      tags: [debugger]
      summary: The recorded jobs, played under another configuration or on another cluster.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              additionalProperties: false
              properties:
                config: {type: [string, "null"], description: The text of a queues.yaml.}
                nodes: {type: [integer, array, "null"], description: "A count, or objects with id, capacity and labels."}
                capacity: {type: [object, "null"], description: "In base units: of each node, or of one pool."}
                from: {type: [string, "null"]}
                to: {type: [string, "null"]}
                html: {type: boolean}
      responses:
        "200":
          description: What `muster whatif --json` prints, and under `shown` its words, table and page.
          content:
            application/json:
              schema:
                properties:
                  {from: {type: string}, to: {type: string}, jobs: *whole, wait_less: *whole, wait_longer: *whole,
                   largest_wait_change_seconds: *number, never_started_in_log: *whole, of_which_start: *whole,
                   unfinished_by_reason: {type: object}, recorded: {type: object}, whatif: {type: object},
                   queues: {type: object}, assumptions: {type: array}, shown: {type: object}}
        default: *refused
  /muster/v1/rerun:
    post:
      operationId: rerun
      tags: [debugger]
      summary: Whether this release decides as the one that wrote the log did.
      parameters: [*from, *to]
      responses:
        "200":
          description: The first difference, if there is one.
          content:
            application/json:
              schema: {properties: {same: *flag, turns: *whole, faults_passed_over: *whole, difference: *maybe-object}}
        default: *refused
  /muster/v1/verify:
    post:
      operationId: verify
      tags: [debugger]
      summary: Check the log, its snapshots and the invariants.
      responses:
        "200":
          description: What `muster verify --json` prints.
          content:
            application/json:
              schema:
                required: [ok, faults]
                properties:
                  {ok: *flag, first: *whole, head: *whole, events: *whole, snapshots: *whole, faults: {type: array}}
        default: *refused

  /muster/v1/jobs:
    get:
      operationId: listJobs
      tags: [jobs]
      summary: Every job that is kept, oldest first.
      responses:
        "200": {description: The jobs., content: {application/json: {schema: {type: array, items: *job}}}}
        default: *refused
    post:
      operationId: submitJob
      tags: [jobs]
      summary: Queue commands to be run on the service's machine.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [job]
              additionalProperties: false
              properties:
                job: {$ref: "#/components/schemas/JobSpec"}
                request_id: {type: string, maxLength: 200, description: A repeat with the same id has no second effect.}
                dry_run: *flag
            example: {job: {name: train, directory: /, groups: [{command: [sleep, "60"], count: 2}]}}
      responses:
        "200":
          description: What would happen, for a dry run.
          content:
            application/json:
              schema:
                properties:
                  {name: *text, queue: *text, resources: *resources, starts_at_once: *flag, reason: *maybe-object,
                   position: *maybe-whole, estimated_start: *maybe-time}
        "201": {description: It is queued., content: {application/json: {schema: *job}}}
        default: *refused
  /muster/v1/jobs/{name}:
    get:
      operationId: getJob
      tags: [jobs]
      summary: One job. With `wait`, the answer is held back until it ends.
      parameters: [*job-name, *wait]
      responses: &one-job
        "200": {description: The job., content: {application/json: {schema: *job}}}
        default: *refused
  /muster/v1/jobs/{name}/cancel:
    post:
      operationId: cancelJob
      tags: [jobs]
      summary: Stop a job, or take it out of its queue.
      parameters: [*job-name]
      responses: *one-job
  /muster/v1/jobs/{name}/output:
    get:
      operationId: getJobOutput
      tags: [jobs]
      summary: What its members wrote. With `wait`, the answer is held back until there is some.
      parameters:
        - *job-name
        - *wait
        - {name: offsets, in: query, description: "One for each member, with commas; -1 skips it.", schema: *text}
      responses:
        "200":
          description: What follows the offsets.
          content:
            application/json:
              schema:
                properties:
                  pieces:
                    type: array
                    items:
                      properties:
                        {rank: *whole, data: {type: string, contentEncoding: base64}, next_offset: *whole, more: *flag}
                  ended: *flag
        default: *refused

  /muster/v1/page/timeline:
    get:
      operationId: pageTimeline
      tags: [page]
      summary: The slider's range, and how busy each part of it was.
      parameters: [*from, *to]
      responses: &screen
        "200": {description: What the screen shows., content: {application/json: {schema: {type: object}}}}
        default: *refused
  /muster/v1/page/overview:
    get:
      operationId: pageOverview
      tags: [page]
      summary: The first screen.
      parameters: &address
        - *at
        - {name: partition, in: query, schema: *text}
        - {name: resource, in: query, schema: *text}
        - {name: queue, in: query, schema: *text}
        - {name: show, in: query, schema: {type: string, enum: [waiting, running, ended, all]}}
        - {name: search, in: query, schema: *text}
        - {name: name, in: query, schema: *text, example: train}
        - {name: group, in: query, schema: *text}
        - {name: page, in: query, schema: {type: integer, minimum: 1}}
        - {name: quick, in: query, description: A large cluster's overview may leave out the jobs' rows., schema: *flag}
      responses: *screen
  /muster/v1/page/jobs:
    get: {operationId: pageJobs, tags: [page], summary: The list of jobs., parameters: *address, responses: *screen}
  /muster/v1/page/job:
    get: {operationId: pageJob, tags: [page], summary: One job., parameters: *address, responses: *screen}
  /muster/v1/page/nodes:
    get: {operationId: pageNodes, tags: [page], summary: The map of nodes., parameters: *address, responses: *screen}

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: The operator's, or for reads the read-only one. The Unix socket needs none.
  responses:
    Refused:
      description: Why it was refused, in one line.
      content: {application/json: {schema: {type: object, required: [error], properties: {error: *text}}}}
  parameters:
    at: {name: at, in: query, description: "By default, now.", schema: &when {$ref: "#/components/schemas/When"}}
    from: {name: from, in: query, description: "By default, the start of the log.", schema: *when}
    to: {name: to, in: query, description: "By default, now.", schema: *when}
    name:
      {name: name, in: query, required: true, description: "An application, ask or pod.", schema: *text, example: train}
    job: {name: name, in: path, required: true, description: A job's name or id., schema: *text, example: train}
    wait: {name: wait, in: query, description: "In seconds; 60 at most count.", schema: {type: number, minimum: 0}}
  schemas:
    When:
      type: string
      description: A turn's number, a time such as 2026-03-01T02:30:00Z, a span ago such as -10m, or now.
      examples: [now, "3", -1m]
    Moment: {type: object, required: [seq, time], properties: {seq: *whole, time: *time}}
    Resources:
      type: object
      description: vcore is in thousandths of a core, memory in bytes, and the others are counts.
      additionalProperties: *whole
    ConfigText:
      type: object
      required: [text]
      additionalProperties: false
      properties: {text: {type: string, description: A bare queues.yaml.}}
      examples: [{text: "partitions: [{name: default, queues: [{name: default, submitacl: '*'}]}]"}]
    Reason:
      type: object
      description: The code is stable, and further fields hold the numbers that the text gives.
      required: [code, text]
      properties: {code: *text, never: *flag, text: *text}
    Change: {type: object, properties: {name: *text, partition: *text, change: *text, fields: {type: object}}}
    Turn:
      type: object
      required: [seq, time, events]
      properties:
        seq: *whole
        time: *time
        cause: *text
        events: {type: array, items: {properties: {event: {type: object}, text: *text}}}
        first: *whole
        head: *whole
    Queue:
      type: object
      required: [name, partition]
      properties:
        {name: *text, partition: *text, state: {enum: [active, draining]}, leaf: *flag, dynamic: *flag,
         applications: *whole, max_applications: *maybe-whole, used: *resources, pending: *resources,
         guaranteed: *resources, max: *resources}
    Node:
      type: object
      required: [name, partition]
      properties:
        {name: *text, partition: *text, state: {enum: [active, drained]}, allocations: *whole, capacity: *resources,
         used: *resources, foreign: *resources, free: *resources, labels: &strings {type: object, additionalProperties: *text}}
    JobSpec:
      type: object
      required: [name, groups, directory]
      additionalProperties: false
      properties:
        name: &short-name {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"}
        groups:
          type: array
          minItems: 1
          items:
            type: object
            required: [command]
            additionalProperties: false
            properties:
              command: {type: array, items: *text, minItems: 1}
              name: *short-name
              count: {type: integer, minimum: 1, maximum: 512, default: 1}
              resources: *resources
              env: *strings
        directory: {type: string, pattern: ^/}
        queue: *text
        env: *strings
        umask: {type: integer, minimum: 0, maximum: 511, default: 18}
        priority: {type: integer, default: 0, description: Only the operator may go above 0.}
        time_limit_seconds: {type: number, minimum: 0, default: 0, description: 0 is none.}
        grace_seconds: {type: number, minimum: 0, maximum: 300, default: 10}
        gather_timeout_seconds: {type: number, minimum: 1, default: 900}
    Job:
      type: object
      required: [id, name, status]
      properties:
        {id: *text, name: *text, user: *text, queue: *text, status: *text, members: *whole, resources: *resources,
         priority: *whole, time_limit_seconds: *maybe-number, attempt: *whole, gpus: {type: [array, "null"]},
         submitted_at: *time, started_at: *maybe-time, ended_at: *maybe-time, run_seconds: *maybe-number,
         exit_code: *maybe-whole, message: *text, reason: *maybe-object, position: *maybe-whole,
         estimated_start: *maybe-time, namespaces: *texts}
