package dev.agentquota.replay;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Plots the cumulative distribution of wait times for each agent group. */
final class WaitTimePlot {
    private static final Map<CallLimiterStrategy, String> COLORS = Map.of(
            CallLimiterStrategy.NO_LIMITER,
            "#9aa0a6",
            CallLimiterStrategy.BUCKET_PER_AGENT,
            "#8e6bbf",
            CallLimiterStrategy.SHARED_BUCKET,
            "#d9534f",
            CallLimiterStrategy.SHARED_BUCKET_REFUNDS,
            "#e69f00",
            CallLimiterStrategy.AGENT_QUOTA,
            "#0b6bcb",
            CallLimiterStrategy.LEARNED_LIMITS,
            "#2a9d6f");

    private static final int MAX_WAIT_SECONDS = 30;

    record Panel(String title, String group, Map<CallLimiterStrategy, ProviderSimulation> simulations) {}

    private WaitTimePlot() {}

    static String render(List<Panel> panels) {
        SvgChart svg = new SvgChart("Calls served within a wait", panels.size());
        panels.forEach(panel -> svg.addPanel(panel.title, () -> drawPanel(panel, svg)));
        Stream.of(CallLimiterStrategy.values())
                .forEach(strategy -> svg.addLegendEntry(Objects.requireNonNull(COLORS.get(strategy)), strategy.label));
        return svg.toString();
    }

    private static void drawPanel(Panel panel, SvgChart svg) {
        for (int second = 0; second <= MAX_WAIT_SECONDS; second += 10) {
            svg.addTick(second * SvgChart.WIDTH / MAX_WAIT_SECONDS, second + " s");
        }
        panel.simulations.forEach((strategy, simulation) -> {
            double[] waits = simulation.getWaitSeconds(panel.group);
            Stream<String> points = IntStream.rangeClosed(0, 100).mapToObj(step -> {
                long servedCount = Arrays.stream(waits)
                        .filter(wait -> wait <= step * MAX_WAIT_SECONDS / 100.0)
                        .count();
                return SvgChart.formatPoint(
                        step * SvgChart.WIDTH / 100,
                        servedCount / (double) Math.max(1, simulation.getCallCount(panel.group)));
            });
            svg.addLine(
                    points, Objects.requireNonNull(COLORS.get(strategy)), strategy == CallLimiterStrategy.AGENT_QUOTA);
        });
    }
}
