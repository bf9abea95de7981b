import type { Direction } from '../../policy/rules/model.ts';
import {
  type Constraint,
  contradicts,
  createLabelConstraint,
  isSatisfied,
  type SolverConnection,
} from './constraints.ts';
import type { Evaluation, RuleMatcher } from './rule-matcher.ts';

const MAX_SEARCH_STATES = 20_000;

/**
 * Returns undefined if `connection` is a solution. Otherwise returns sets of additional constraints to try, such that
 * every solution satisfies at least one set.
 */
export type SearchPredicate = (
  connection: SolverConnection,
  assumed: readonly Constraint[],
) => readonly (readonly Constraint[])[] | undefined;

export interface Solution {
  readonly connection: SolverConnection;
  readonly constraints: readonly Constraint[];
}

/**
 * Depth-first search from the minimal witness of `seed`, adding only the constraints that `predicate` returns. Returns
 * undefined only if there is no solution. Throws after MAX_SEARCH_STATES constraint sets.
 */
export function findSolution(
  seed: readonly Constraint[],
  generateWitness: (constraints: readonly Constraint[]) => SolverConnection | undefined,
  predicate: SearchPredicate,
): Solution | undefined {
  const visited = new Set<string>();
  const visitState = (constraints: readonly Constraint[]): Solution | undefined => {
    const ids = constraints
      .map(({ id }) => id)
      .sort()
      .join('\n');
    if (visited.has(ids)) return undefined;
    if (visited.add(ids).size > MAX_SEARCH_STATES)
      throw new Error(`selector analysis exceeded ${MAX_SEARCH_STATES} constraint sets: too many selectors overlap`);
    const connection = generateWitness(constraints);
    if (!connection) return undefined;
    const refinements = predicate(connection, constraints);
    if (!refinements) return { connection, constraints };
    for (const refinement of refinements) {
      if (refinement.some((added) => constraints.some((existing) => contradicts(added, existing)))) continue;
      const newConstraints = refinement.filter(({ id }) => !constraints.some((existing) => existing.id === id));
      const solution = newConstraints.length > 0 ? visitState([...constraints, ...newConstraints]) : undefined;
      if (solution) return solution;
    }
    return undefined;
  };
  return visitState(seed);
}

const getOppositeDirection = (direction: Direction): Direction => (direction === 'egress' ? 'ingress' : 'egress');

/** Accepts a connection if the rule at `ruleIndex` affects its verdict and both directions allow it. */
export function createAllowPredicate(matcher: RuleMatcher, ruleIndex: number): SearchPredicate {
  const { direction } = matcher.orderedRules[ruleIndex]!.rule;
  return (connection, assumed) => {
    const evaluation = matcher.evaluate(connection, direction);
    if (!evaluation.active.some((match) => match.ruleIndex === ruleIndex)) return matcher.negateMatches(evaluation);
    const peerEvaluation = matcher.evaluate(connection, getOppositeDirection(direction));
    return peerEvaluation.isAllowed ? undefined : matcher.listRefinements(peerEvaluation, true, assumed);
  };
}

/** Accepts a connection if rule `ruleIndex` affects its verdict, and `wider` allows traffic that `narrower` denies. */
export function createDifferencePredicate(
  matcher: RuleMatcher,
  ruleIndex: number,
  wider: RuleMatcher,
  narrower: RuleMatcher,
): SearchPredicate {
  const { direction } = matcher.orderedRules[ruleIndex]!.rule;
  const isSuperset = (a: Evaluation, b: Evaluation): boolean =>
    a.isAllowed &&
    (!a.l7Alternatives || !!b.l7Alternatives?.every((alternative) => a.l7Alternatives!.includes(alternative)));
  return (connection, assumed) => {
    const [wide, narrow] = [wider.evaluate(connection, direction), narrower.evaluate(connection, direction)];
    const evaluation = matcher === wider ? wide : narrow;
    if (!evaluation.active.some((match) => match.ruleIndex === ruleIndex)) return matcher.negateMatches(evaluation);
    if (!wide.isAllowed) return wider.listRefinements(wide, true, assumed);
    if (isSuperset(narrow, wide))
      return [
        ...narrower.listRefinements(narrow, false, assumed),
        ...(wide.l7Alternatives ? wider.listRefinements(wide, true, assumed) : []),
      ];
    const peerEvaluation = wider.evaluate(connection, getOppositeDirection(direction));
    return peerEvaluation.isAllowed ? undefined : wider.listRefinements(peerEvaluation, true, assumed);
  };
}

/** Accepts a connection whose source has DNS visibility, without which an FQDN rule never matches. */
export function createDnsVisibilityPredicate(matcher: RuleMatcher): SearchPredicate {
  const subjects = matcher.orderedRules
    .filter(({ rule }) => rule.action === 'watch' || rule.l7?.kind === 'dns')
    .map(({ policy }) => policy.subject.selector.map((term) => createLabelConstraint('src', term, 0)));
  return (connection) =>
    subjects.some((subject) => subject.every((constraint) => isSatisfied(constraint, connection)))
      ? undefined
      : subjects;
}
