import { loadAll } from 'js-yaml';
import { expect, test } from 'vitest';
import { createTempPath, runTapwall } from '../../support/environment.ts';
import { replayFlowLog, writeFlowLog } from '../../support/flow-log.ts';
import { API, createFlow, LOG, WEB } from '../../support/hubble.ts';

test('learn generates FQDN, DNS and HTTP rules from a flow log', () => {
  const { api, web } = Object.fromEntries(
    loadAll(runTapwall(['learn', writeFlowLog(LOG), '--cilium']).stdout).map(({ metadata, spec }) => [
      metadata.name.split('-')[0],
      spec,
    ]),
  );
  expect(api.ingress[0].toPorts[0].rules).toEqual({ http: [{ method: 'GET', path: '/items/[0-9]+(\\?.*)?' }] });
  expect(web.egress[0].toPorts[0].rules).toEqual({ dns: [{ matchName: 'pay.example.com' }] });
  expect(web.egress).toContainEqual(expect.objectContaining({ toFQDNs: [{ matchName: 'pay.example.com' }] }));
});

/** Learns policies from a GET request for `target`, and replays that request and one for `otherTarget`. */
function replayWithLearnedPolicies(target, otherTarget) {
  const [flow, otherFlow] = [target, otherTarget].map((path) =>
    createFlow(WEB, API, 8080, { l7: { type: 'REQUEST', http: { method: 'GET', url: `http://api:8080${path}` } } }),
  );
  const { stdout, stderr } = runTapwall(['learn', writeFlowLog([flow]), '--cilium']);
  const { reasons } = replayFlowLog(writeFlowLog([flow, otherFlow]), '-f', createTempPath('learned.yaml', stdout));
  return { reasons, hasWarning: stderr.includes('stays denied') };
}

test.each(['/@scope%2fname', '/projects/a%2Fb/issues/7?page=2', '/a%5cb%2f%7ec', '/a/../b'])(
  'the policy learned from %s allows that path and denies another',
  (target) => {
    expect(replayWithLearnedPolicies(target, '/admin')).toEqual({
      reasons: ['allowed', 'policy-http-refused'],
      hasWarning: false,
    });
  },
);

test.each(['/a/..%2fb', '/a/..;/b?page=2', '/a//../b'])(
  'the policy learned from %s, which matches no path rule, allows no other path',
  (target) => {
    expect(replayWithLearnedPolicies(target, '/admin')).toEqual({
      reasons: ['l7-ambiguous', 'policy-http-refused'],
      hasWarning: true,
    });
  },
);
