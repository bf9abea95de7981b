import type { Cluster } from '../policy/cluster.ts';
import { Matrix, type MatrixScope } from './reachability/matrix.ts';
import type { PortRun } from './reachability/port-set.ts';
import { Assumptions } from './solver/assumptions.ts';

/** The document that `toJson` streams. */
export interface MatrixResult {
  readonly connections: readonly {
    readonly src: string;
    readonly dst: string;
    readonly ports: string;
    readonly allowed: readonly PortRun[];
    /** The ports allowed for only some address pairs of `src` and `dst`. */
    readonly partlyAllowed?: readonly PortRun[];
  }[];
  readonly notes?: readonly string[];
}

/** Qualifies each unqualified name in `scope.workload` with `scope.namespace`. */
export function qualifyScope(scope: MatrixScope): MatrixScope {
  const { workload, namespace = 'default' } = scope;
  return { ...scope, workload: workload?.map((name) => (name.includes('/') ? name : `${namespace}/${name}`)) };
}

/** `notes` are the cluster's omissions, followed by `assumptions`. */
export function buildMatrix(
  cluster: Cluster,
  scope: MatrixScope,
): { matrix: Matrix; assumptions: string[]; notes: string[] } {
  const matrix = new Matrix(cluster, qualifyScope(scope));
  const assumptions = new Assumptions(cluster).listNotes();
  return { matrix, assumptions, notes: [...cluster.omissions, ...assumptions] };
}
