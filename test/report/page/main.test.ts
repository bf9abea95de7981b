import { execFileSync } from 'node:child_process';
import axe from 'axe-core';
import { chromium } from 'playwright-core';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { writeManifests } from '../../support/cli.ts';
import { createEgressPolicy, createPortRule } from '../../support/connection.ts';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { CLIENT, createDeployment, createNetworkPolicy, PODS, SERVER, selectApp } from '../../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp } from '../../support/packets.ts';
import { createGetOnlyPolicy, REPLAY_SHOP_ARGS } from '../../support/report.ts';

/** Creates `count` workloads across `namespaceCount` namespaces. Each allows ingress from one other workload. */
function createWorkloads(count, namespaceCount, port = 80) {
  return Array.from({ length: count }, (_, i) => {
    const name = `team-${i % namespaceCount}/w${i}`;
    const from = [{ namespaceSelector: {}, podSelector: selectApp(`w${(i * 7 + 3) % count}`) }];
    return [
      createDeployment(name, { app: `w${i}` }),
      createNetworkPolicy(name, { podSelector: selectApp(`w${i}`), ingress: [{ from, ports: [{ port }] }] }),
    ];
  }).flat();
}

describe.skipIf(!hasRequirements('chromium'))('the HTML report', () => {
  let browser: Awaited<ReturnType<typeof chromium.launch>>;
  /** Script errors, CSP violations and any request other than for the report file. */
  const pageErrors = [];
  beforeAll(async () => {
    const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
    browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  });
  afterAll(() => browser.close());
  afterEach(async () => {
    await Promise.all(browser.contexts().map((context) => context.close()));
    expect(pageErrors.splice(0)).toEqual([]);
  });

  async function openReport(args, { colorScheme = 'light', width = 1400 } = {}) {
    const path = createTempPath('report.html');
    const { status, stdout, stderr } = runTapwall([...args, '--html', path]);
    expect(status, stderr).toBeLessThan(2);
    const page = await browser.newPage({ colorScheme, offline: true, viewport: { width, height: 900 } });
    page.on('pageerror', (error) => pageErrors.push(error)).on('console', (message) => pageErrors.push(message.text()));
    page.on('request', (request) => request.url().includes('report.html') || pageErrors.push(request.url()));
    await page.goto(`file://${path}`);
    const locateRows = (title) =>
      page.locator('section', { has: page.locator('h2', { hasText: title }) }).locator('.row');
    return {
      page,
      stdout,
      getHeader: () => page.innerText('header').then((text) => text.replace(/\s+/g, ' ')),
      getRows: (title = '') =>
        locateRows(title)
          .allInnerTexts()
          .then((rows) => rows.map((row) => row.replace(/\s+/g, ' '))),
      /** Expands a row, and returns the egress and ingress text of each explanation. */
      async getDecision(title, hasText) {
        await locateRows(title).filter({ hasText }).first().locator('button').click();
        const sides = await page.locator('.decision .side').allTextContents();
        await locateRows(title).filter({ hasText }).first().locator('button').click();
        return sides;
      },
      getMap: () =>
        page.evaluate(() => {
          const { cy } = document.getElementById('map')._cyreg;
          const { x1, y1, x2, y2 } = cy.elements().renderedBoundingBox();
          return {
            labels: cy.nodes().map((node) => node.data('label').replaceAll('\n', '')),
            positions: cy.nodes().map((node) => node.renderedPosition()),
            edgeCount: cy.$('.pointed').length,
            textSize: cy.nodes()[0].numericStyle('font-size') * cy.zoom(),
            isFullyVisible: x1 >= 0 && y1 >= 0 && x2 <= cy.width() && y2 <= cy.height(),
          };
        }),
    };
  }

  test('a replay report starts with the same rows as the terminal summary, and shows their rules', async () => {
    const { stdout, getRows, getHeader, getDecision, page } = await openReport(REPLAY_SHOP_ARGS);
    const expected = [...stdout.matchAll(/^ +(\d+) +\d+ +(\S+) +(\S+) +(\S+) +(policy.*)$/gm)];
    expect(await getRows('Dropped')).toEqual(
      expected.map(([, frames, ...cells]) => `✕ dropped ${cells.join(' ')} ${frames}`),
    );
    expect([expected.length, await getHeader()]).toEqual([
      4,
      expect.stringContaining('222 frames 174 forwarded 48 dropped'),
    ]);
    expect((await getDecision('Forwarded', /shop\/api.*shop\/db/))[1]).toMatch(
      /Allowed by NetworkPolicy shop\/db, spec.ingress\[0\] \(examples\/shop\/policies.yaml:67\).67 +- from:.*70 +ports: \[\{ port: postgres \}\]$/,
    );
    const droppedRows = await getRows('Dropped');
    for (const word of ['dropped', 'deny']) {
      await page.fill('#search', word);
      await expect.poll(() => getRows(), { timeout: 20_000 }).toEqual(droppedRows);
      await page.fill('#search', '');
      await expect.poll(() => getRows(), { timeout: 20_000 }).toHaveLength(9);
    }
  });

  test('a replay report shows the audited count, the truncated-file warning and non-policy drops', async () => {
    const frames = [buildEthernet(buildTcp(CLIENT[4], 40000, SERVER[4], 81, 'S')), Buffer.alloc(5), Buffer.alloc(60)];
    const capture = createTempPath('cut.pcap', buildPcap(frames).subarray(0, -9));
    const { getHeader, getRows, page } = await openReport([
      'replay',
      capture,
      '-f',
      writeManifests([...PODS, createGetOnlyPolicy('/')]),
      '--policy-audit-mode',
    ]);
    expect(await getHeader()).toMatch(/1 dropped 1 audited.*Note: .*cut\.pcap/);
    expect([await page.innerText('#reasons'), await getRows('Dropped')]).toEqual([
      '1 malformed-link',
      [expect.stringMatching(/^! audited/)],
    ]);
  });

  test('a denied HTTP request is shown under the direction that denied it, with its markup escaped', async () => {
    const path = '/</script><img/src=x/onerror=alert(1)>';
    const data = `GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`;
    const capture = createTempPath(
      'http.pcap',
      buildPcap([buildEthernet(buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'S', { data }))]),
    );
    const { getDecision, page } = await openReport([
      'replay',
      capture,
      '-f',
      writeManifests([...PODS, createGetOnlyPolicy('/public')]),
    ]);
    const [egress, ingress] = await getDecision('Dropped', 'policy-http-refused');
    expect(egress).toContain(`✕ Denied: no rule allows GET ${path}.Only HTTP GET path /public is allowed by`);
    expect([egress.includes('✓'), ingress.includes('✕'), await page.locator('img').count()]).toEqual([false, false, 0]);
  });

  test('a diff report lists its inputs, and explains a lost port and a verdict change in both versions', async () => {
    const [before, after] = [[80, 81], [80]].map((ports) =>
      writeManifests([...PODS, createEgressPolicy(ports.map((port) => createPortRule(port)))]),
    );
    const capture = createTempPath(
      'flip.pcap',
      buildPcap([buildEthernet(buildTcp(CLIENT[4], 40000, SERVER[4], 81, 'S'))]),
    );
    const { getHeader, getDecision } = await openReport(['diff', '--base', before, '-f', after, capture]);
    expect(await getHeader()).toContain(`Before: ${before}. Now: ${after}.`);
    expect(await getHeader()).toContain('1 captured connection changes verdict');
    for (const table of ['Lost', 'Captured']) {
      const [beforeText, , afterText] = await getDecision(table, 't/server');
      expect([beforeText, afterText]).toEqual([
        expect.stringMatching(/✓ Allowed by .*spec.egress\[1\].*81/),
        expect.stringMatching(/✕ Denied by default.*it allows only 80\/TCP/),
      ]);
    }
    const unchanged = await openReport(['diff', '--base', after, '-f', after, '--workload', 't/client']);
    expect(await unchanged.getHeader()).toMatch(/^No difference.*narrowed to connections with an end in t\/client/);
  });

  test('a partly allowed workload has one decision per pod', async () => {
    const pods = PODS.map((pod, i) => ({
      ...pod,
      metadata: {
        ...pod.metadata,
        ...(i > 0 && {
          ownerReferences: [{ apiVersion: 'apps/v1', kind: 'StatefulSet', name: 'pair', uid: 'u', controller: true }],
        }),
      },
    }));
    const { getDecision, getHeader } = await openReport([
      'matrix',
      '-f',
      writeManifests([...pods, createEgressPolicy([{ toEndpoints: [selectApp('server')] }])]),
    ]);
    const sides = await getDecision('Open pairs', /partly allowed.*t\/client.*t\/pair/);
    expect([sides[0], sides[2]].sort()).toEqual([
      expect.stringContaining('✓ Allowed by'),
      expect.stringContaining('✕ Denied by default'),
    ]);
    expect(await getHeader()).toContain(' 1 policy ');
  });

  test('the search field is the first tab stop, and the selected workload is stored in the URL', async () => {
    const { page, getRows, getMap } = await openReport([
      'matrix',
      '-f',
      writeManifests([...PODS, createGetOnlyPolicy('/public')]),
    ]);
    await page.keyboard.press('Tab');
    await page.keyboard.type('clie');
    await page.keyboard.press('Enter');
    await page.waitForURL(/#workload=t\/client$/);
    await page.reload();
    expect(await getRows('Who reaches t/client?')).toContain('✓ allowed t/server t/client all');
    expect(await getRows('What does t/client reach?')).toContain(
      '✓ allowed t/client t/server 80/TCP (only HTTP GET path /public)',
    );
    expect((await getMap()).labels).toContain('✓ 80/TCP (only HTTP GET path /public)');
  });

  test('the map of a dozen workloads is fully visible and legible, and a click on one selects it', async () => {
    const { page, getMap } = await openReport(['matrix', '-f', 'examples/store', '-f', 'examples/shop']);
    const { labels, positions, textSize, isFullyVisible } = await getMap();
    expect([textSize >= 12, isFullyVisible]).toEqual([true, true]);
    await page.click('#map', { position: positions[labels.indexOf('store/cart')] });
    await page.waitForURL(/#workload=store\/cart$/);
  });

  test('among 500 workloads, a namespace of 125 expands, a workload has all its edges, and every row can be shown', async () => {
    const [before, after] = [80, 81].map((port) => writeManifests(createWorkloads(500, 4, port)));
    const { page, getMap, getRows } = await openReport(['diff', '--base', before, '-f', after]);
    expect((await getRows('Lost')).filter((row) => /pod/.test(row))).toEqual([]);
    await page.locator('button', { hasText: 'Show more' }).first().click();
    expect((await getRows('Lost')).length).toBeGreaterThanOrEqual(500);
    await page.selectOption('#namespace', 'team-3');
    await expect
      .poll(async () => (await getMap()).labels.filter((label) => label.startsWith('team-3/')).length, {
        timeout: 20_000,
      })
      .toBe(125);
    await page.locator('.row a', { hasText: 'team-3/w3' }).first().click();
    await page.waitForSelector('text=Who reaches');
    expect((await getMap()).edgeCount).toBe((await getRows()).length);
  });

  test('a matrix of 5,000 workloads contains only its allowed pairs', async () => {
    const { getHeader, stdout } = await openReport(['matrix', '-f', writeManifests(createWorkloads(5000, 50))]);
    expect(await getHeader()).toContain(
      `5,000 workloads 5,000 policies ${(stdout.split('\n').length - 2).toLocaleString('en')} open pairs`,
    );
  });

  test.each([
    ['light', 1400],
    ['dark', 700],
    ['light', 390],
  ])(
    'in %s mode at %i px, the page passes axe, does not overflow, and has no text under 13 px',
    async (colorScheme, width) => {
      const { page } = await openReport(REPLAY_SHOP_ARGS, { colorScheme, width });
      await page.locator('.verdict').first().click();
      await page.evaluate(axe.source);
      const { violations } = await page.evaluate('axe.run()');
      expect(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`)).toEqual([]);
      const [overflow, minFontSize] = await page.evaluate(() => [
        document.documentElement.scrollWidth - innerWidth,
        Math.min(
          ...Array.from(document.body.querySelectorAll('*'), (element) =>
            Number.parseFloat(getComputedStyle(element).fontSize),
          ),
        ),
      ]);
      expect([overflow, minFontSize]).toEqual([0, 13]);
    },
  );
});
