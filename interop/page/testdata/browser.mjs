import assert from 'node:assert/strict';

const { chromium } = await import(process.env.PLAYWRIGHT);

// Asks the Go test to change the group.
export const order = (name, ...args) => fetch(`${process.env.CONTROL}/${name}?${new URLSearchParams(args.map(arg => ['arg', arg]))}`);

// Runs a script on the page, and fails if the page logs an error or asks anyone but its own server for anything.
export async function onPage(script) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ['--disable-gpu', '--disable-quic'] });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    page.setDefaultTimeout(120_000);
    const faults = [];
    page.on('pageerror', error => faults.push(error.message));
    page.on('console', message => message.type() === 'error' && !message.text().includes('503') && faults.push(message.text()));
    page.on('request', request => request.url().startsWith(process.env.PAGE) || faults.push(request.url()));
    await page.goto(process.env.PAGE);
    await script({
      page,
      see: (selector, hasText) => page.locator(selector, { hasText }).first().waitFor(),
      shard: (number, state) => page.locator(`.shard.${state}[data-shard="shardId-${String(number).padStart(12, '0')}"]`).first(),
      shoot: name => page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true }),
    });
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}
