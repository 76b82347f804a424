// What the console reads of the HTTP API's replies, for the type checker. /v1/openapi.json has them whole.
declare namespace API {
  type Caller = { name: string; operator: boolean; tenant_admin: boolean; roles: Record<string, string>; method?: string };
  type Outcome = { message: string; warnings?: string[] };

  type Status = {
    name: string;
    problems: string[];
    tenants: number;
    namespaces: number;
    topics: number;
    partitions: number;
    nodes: Node[];
    storage: { bookies: Bookie[]; ledgers?: Ledgers };
  };
  type Node = {
    id: number;
    roles: string[];
    state: string;
    controller: boolean;
    partitions: number;
    listeners?: Record<string, string>;
    rack?: string;
    pool?: string;
    version?: string;
  };
  type Bookie = {
    id: string;
    node: number;
    state: string;
    up: boolean;
    replaced?: boolean;
    read_only?: string;
    used_bytes: number;
    free_bytes: number;
    capacity_bytes: number;
    ledgers: number;
  };
  type Ledgers = { total: number; open: number; under_replicated: number; unavailable: number; dead: number; displaced: number };
  type MetaMember = { node: number; addr: string; leader: boolean; learner: boolean; up: boolean; bytes: number };

  type History = { every_seconds: number; nodes: NodeHistory[]; backlog: BacklogSample[] };
  type NodeHistory = { node: number; meta: boolean; error?: string; samples: Sample[] };
  type Space = { capacity_bytes: number; free_bytes: number };
  type Sample = { time_ms: number; disk?: Space; journal_seconds?: number; meta_seconds?: number };
  type BacklogSample = { time_ms: number; bytes: number; largest?: { namespace: string; bytes: number }[] };

  type Report = { namespaces: Usage[]; tenants: Usage[]; bookies?: Disk[] };
  type Usage = {
    name: string;
    hot_bytes: number;
    stored_bytes: number;
    archive_bytes?: number;
    backlog_bytes: number;
    state: string;
    reason?: string;
    quotas: Quota[];
  };
  type Quota = { key: string; unit: string; used: number; limit: number };
  type Disk = Space & { id: string; node: number; up: boolean; holders?: Holder[] };
  type Holder = { name: string; bytes: number; archive_bytes?: number };

  /** A tenant or a namespace. */
  type Scope = {
    name: string;
    topics: number;
    partitions: number;
    namespaces?: string[];
    default?: boolean;
    paused?: boolean;
    policies?: Setting[];
    usage?: Usage;
    warnings?: string[];
  };
  type Setting = { key: string; value: string; source: string; operator: boolean };
  type PolicyKey = { key: string; default: string; accepts: string; operator: boolean; meaning: string };

  type Topic = {
    name: string;
    configs?: Record<string, string>;
    partition_count: number;
    segment_count: number;
    hot_bytes: number;
    cold_bytes: number;
    kept_bytes?: number;
    error?: string;
    partitions?: Partition[];
  };
  type Partition = { partition: number; broker: number; start_offset: number; end_offset: number; segments: Segment[]; kept?: Segment[] };
  type Segment = {
    base_offset: number;
    end_offset: number;
    bytes: number;
    max_time_ms: number;
    tier: string;
    ledger?: string;
    store?: string;
  };

  type Groups = { groups: Group[]; next?: string; warnings?: string[] };
  type Group = {
    id: string;
    type: string;
    state: string;
    coordinator: number;
    member_count: number;
    partition_count: number;
    lag: number;
    error?: string;
    members?: Member[];
    partitions?: Position[];
  };
  type Member = { id: string; client_id: string; host: string; partitions: number };
  type Position = { topic: string; partition: number; offset: number; end_offset: number; lag: number; client_id?: string; held?: string };

  type Page = { records: Entry[]; start_offset: number; end_offset: number; from_offset: number; next_offset: number };
  type Entry = {
    offset: number;
    time_ms: number;
    key?: Datum;
    value?: Datum;
    headers?: { key: Datum; value?: Datum }[];
    header_count?: number;
    transaction?: string;
  };
  type Datum = { encoding: string; data: string; bytes: number; truncated?: boolean; schema_id?: number; decode_error?: string };

  type Replication = { namespace: string; mode: string; role: string; primary?: string; remotes: Link[] | null; warnings?: string[] };
  type Link = {
    cluster: string;
    state: string;
    error?: string;
    last_contact?: string;
    outgoing: Backlog;
    incoming?: Backlog;
    gaps?: Loss[];
    set_aside?: Loss[];
    notes?: string[];
  };
  type Backlog = { records: number; bytes: number; seconds: number; problem?: string };
  type Loss = { topic: string; partition: number; records: number; kept_in?: string };
  type Remote = { name: string; urls: string[]; tls: boolean; state: string; error?: string; namespaces: number };
}

/** What a page is given. Its signal ends when the reader leaves. */
type View = { who: API.Caller; signal: AbortSignal; params: Record<string, string>; query: URLSearchParams };
type Tone = "ok" | "warn" | "bad" | "plain";
/** A string becomes text, and never markup. */
type Child = Node | string | false | null | undefined;
