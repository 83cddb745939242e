package dev.agentquota.aop.plan;

import dev.agentquota.QuotaRequest;
import dev.agentquota.annotation.Cost;
import dev.agentquota.aop.expression.ExpressionCompiler.Purpose;
import dev.agentquota.aop.intercept.FallbackInvoker;
import dev.agentquota.aop.intercept.MethodQuotaBinding;
import dev.agentquota.aop.intercept.QuotaIntegrationProvider;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.QuotaReference;
import dev.agentquota.aop.model.ToolAnnotations;
import dev.agentquota.aop.plan.AttributeReader.AttributeValue;
import dev.agentquota.aop.selfcall.SelfCallChecker;
import dev.agentquota.limit.LimitGrammar;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.stereotype.Controller;

/**
 * Builds a method's {@link MethodQuotaBinding} from its annotations and rules: the key, costs, maximum wait, inline limits and
 * fallback for each quota.
 */
final class QuotaBindingPlanner {
    private static final Pattern WORD_BOUNDARY =
            Pattern.compile("(?<=[\\p{Ll}\\d])(?=\\p{Lu})|(?<=\\p{Lu})(?=\\p{Lu}\\p{Ll})|[_$\\s]+");

    private final MethodDeclaration declaration;
    private final AttributeReader attributeReader;
    private final List<MethodQuotaBinding.RequestTemplate> templates = new ArrayList<>();
    private final List<MethodPlan.QuotaRequirement> requirements = new ArrayList<>();
    private final Map<String, AttributeValue> actualCostsByUnit = new LinkedHashMap<>();
    private final Map<String, String> fallbackNamesByQuota = new HashMap<>();

    QuotaBindingPlanner(AttributeReader attributeReader) {
        this.declaration = attributeReader.declaration();
        this.attributeReader = attributeReader;
        Map<String, List<QuotaReference>> referencesByQuota = new LinkedHashMap<>();
        for (QuotaReference reference : declaration.quotaReferences()) {
            referencesByQuota
                    .computeIfAbsent(resolveQuotaName(reference), quota -> new ArrayList<>())
                    .add(reference);
        }
        referencesByQuota.forEach(this::addQuota);
    }

    List<MethodPlan.QuotaRequirement> getRequirements() {
        return requirements;
    }

    @Nullable
    FallbackInvoker createFallbackInvoker() {
        return fallbackNamesByQuota.isEmpty() ? null : new FallbackInvoker(declaration, fallbackNamesByQuota);
    }

    private String resolveQuotaName(QuotaReference reference) {
        if (!reference.quota().isEmpty()) {
            return attributeReader.resolvePlaceholders(reference.quota());
        }
        String name = declaration.getOwnerType(reference.source()).getSimpleName()
                + (reference.source() instanceof Method method ? " " + method.getName() : "");
        return WORD_BOUNDARY
                .splitAsStream(name)
                .filter(word -> !word.isEmpty())
                .collect(Collectors.joining("-"))
                .toLowerCase(Locale.ROOT);
    }

    private void addQuota(String quota, List<QuotaReference> references) {
        Map<String, AttributeValue> attributeValues = new HashMap<>();
        Map<String, AttributeValue> estimates = new LinkedHashMap<>();
        Map<String, AttributeValue> maxCosts = new HashMap<>();
        Map<String, String> settings = new LinkedHashMap<>();
        Class<?> defaultNameOwner = null;
        for (QuotaReference reference : references) {
            mergeAttribute(attributeValues, "key", reference.key(), reference, "the key on quota '" + quota + "'");
            mergeAttribute(
                    attributeValues, "maxWait", reference.maxWait(), reference, "the maxWait on quota '" + quota + "'");
            mergeAttribute(
                    attributeValues,
                    "fallback",
                    reference.fallback(),
                    reference,
                    "the fallback on quota '" + quota + "'");
            for (Cost cost : reference.costs()) {
                String unit = LimitGrammar.normalizeUnit(attributeReader.resolvePlaceholders(cost.unit()));
                if (cost.estimate().isBlank()) {
                    throw new IllegalArgumentException(
                            "the @Cost in " + unit + " has no estimate. Set one, even if it is 0");
                }
                mergeAttribute(estimates, unit, cost.estimate(), reference, "the estimate in " + unit);
                mergeAttribute(maxCosts, unit, cost.atMost(), reference, "the atMost in " + unit);
                mergeAttribute(actualCostsByUnit, unit, cost.actual(), reference, "the actual cost in " + unit);
            }
            if (!reference.limit().isEmpty()) {
                String path = (reference.key().isEmpty() ? "total." : "per-key.") + reference.setting();
                settings.merge(
                        path,
                        attributeReader.resolvePlaceholders(reference.limit()),
                        (first, second) -> joinLimits(reference, first, second));
            }
            defaultNameOwner =
                    reference.quota().isEmpty() ? declaration.getOwnerType(reference.source()) : defaultNameOwner;
        }
        AttributeValue key = attributeValues.get("key");
        AttributeValue fallback = attributeValues.get("fallback");
        if (fallback != null) {
            fallbackNamesByQuota.put(quota, fallback.text());
        }
        templates.add(new MethodQuotaBinding.RequestTemplate(
                quota,
                createBaseRequest(quota, attributeValues.get("maxWait")),
                key == null ? null : attributeReader.compileExpression(key, Purpose.VALUE),
                compileEstimates(estimates, maxCosts)));
        boolean typeOrRuleLevel = references.stream().noneMatch(reference -> reference.source() instanceof Method);
        requirements.add(new MethodPlan.QuotaRequirement(
                quota,
                defaultNameOwner,
                settings,
                Set.copyOf(estimates.keySet()),
                key != null,
                new SelfCallChecker.LimitedMethod(
                        declaration.method(), quota, typeOrRuleLevel, fallbackNamesByQuota.getOrDefault(quota, ""))));
    }

    /** Records an attribute. Annotations that share the attribute must set the same value or omit it. */
    private void mergeAttribute(
            Map<String, AttributeValue> attributeValues,
            String name,
            String text,
            QuotaReference reference,
            String description) {
        if (text.isEmpty()) {
            return;
        }
        AttributeValue attribute = new AttributeValue(attributeReader.resolvePlaceholders(text), reference.source());
        AttributeValue previous = attributeValues.putIfAbsent(name, attribute);
        if (previous != null && !previous.text().equals(attribute.text())) {
            throw new IllegalArgumentException(description + " is both \"" + previous.text() + "\" and \""
                    + attribute.text() + "\". Keep one, or give each annotation its own 'quota'");
        }
    }

    private static String joinLimits(QuotaReference reference, String first, String second) {
        if (!first.equals(second) && reference.setting().equals("concurrency")) {
            throw new IllegalArgumentException("its concurrency is both " + first + " and " + second
                    + ". Keep one, or give each annotation its own 'quota'");
        }
        return first.equals(second) ? first : first + ", " + second;
    }

    private QuotaRequest createBaseRequest(String quota, @Nullable AttributeValue maxWait) {
        QuotaRequest request = QuotaRequest.of(quota).tool(ToolAnnotations.findToolName(declaration.method()));
        if (AnnotatedElementUtils.hasAnnotation(declaration.type(), Controller.class)) {
            request = request.defaultMaxWait(Duration.ZERO);
        }
        return maxWait == null ? request : request.maxWait(AttributeReader.parseDuration(maxWait));
    }

    MethodQuotaBinding createBinding(QuotaIntegrationProvider integrationProvider) {
        if (!actualCostsByUnit.isEmpty() && declaration.method().getReturnType() == void.class) {
            actualCostsByUnit.forEach((unit, actual) -> {
                if (actual.text().matches(".*#result\\b.*")) {
                    throw new IllegalArgumentException("it returns void, so its actual cost has no #result. "
                            + "Call Permit.current().settle(\"" + unit + "\", ...) in the body instead");
                }
            });
        }
        return new MethodQuotaBinding(
                declaration, integrationProvider, templates, compileActualCosts(), !fallbackNamesByQuota.isEmpty());
    }

    private List<MethodQuotaBinding.EstimatedCost> compileEstimates(
            Map<String, AttributeValue> estimates, Map<String, AttributeValue> maxCosts) {
        return estimates.entrySet().stream()
                .map(cost -> {
                    AttributeValue atMost = maxCosts.get(cost.getKey());
                    return new MethodQuotaBinding.EstimatedCost(
                            cost.getKey(),
                            attributeReader.compileExpression(cost.getValue(), Purpose.ESTIMATE),
                            atMost == null ? null : attributeReader.compileExpression(atMost, Purpose.ESTIMATE));
                })
                .toList();
    }

    private List<MethodQuotaBinding.ActualCost> compileActualCosts() {
        return actualCostsByUnit.entrySet().stream()
                .map(cost -> new MethodQuotaBinding.ActualCost(
                        cost.getKey(), attributeReader.compileExpression(cost.getValue(), Purpose.ACTUAL)))
                .toList();
    }
}
