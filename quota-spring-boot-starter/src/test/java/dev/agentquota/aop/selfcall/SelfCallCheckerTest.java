package dev.agentquota.aop.selfcall;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.TestApp;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.RateLimited;
import jakarta.annotation.PostConstruct;
import java.io.InputStream;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ForkJoinPool;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import kotlinx.coroutines.CancellableContinuationImpl;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.aop.framework.AopContext;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.EnableAspectJAutoProxy;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.OverridingClassLoader;

@SuppressWarnings("UnusedMethod") // fallbacks and callbacks
class SelfCallCheckerTest {
    @RegisterExtension
    final TestApp app = new TestApp();

    static class SearchService {
        @RateLimited(quota = "search", value = "1/day")
        public String search(String query) {
            return query;
        }
    }

    static class Direct extends SearchService {
        public String searchAll(long count, double weight) {
            String result = "";
            for (long i = 0; i < count; i++) {
                try {
                    result = search(i * weight > 1 ? "more" : result + i);
                } catch (IllegalStateException e) {
                    result = "";
                }
            }
            return result;
        }
    }

    static class ThroughHelpers extends SearchService {
        public String searchAll() {
            return callFirstHelper();
        }

        private String callFirstHelper() {
            return callSecondHelper(1, this);
        }

        private static String callSecondHelper(long unused, SearchService search) {
            return search.search("a" + unused);
        }
    }

    static class InLambda extends SearchService {
        public Supplier<String> searchAll(String query) {
            return () -> search(query);
        }
    }

    static class ByReference extends SearchService {
        public List<String> searchAll(List<String> queries) {
            return queries.stream().map(this::search).toList();
        }
    }

    static class InAnonymousClass extends SearchService {
        public Object searchAll() {
            return new Object() {
                @Override
                public String toString() {
                    return search("a");
                }
            };
        }
    }

    static class BySuper extends SearchService {
        public String searchAll() {
            return super.search("a");
        }
    }

    static class ByAlias extends SearchService {
        public String searchAll() {
            Object alias = this;
            return ((SearchService) alias).search("a");
        }
    }

    static class UnderAnotherQuota extends SearchService {
        @RateLimited("5/day")
        public String searchAll() {
            return search("a");
        }
    }

    static class FromFallback extends SearchService {
        @RateLimited(quota = "search", fallback = "searchAll")
        public String searchDeep() {
            return "deep";
        }

        private String searchAll() {
            return search("a");
        }
    }

    static class InPostConstruct extends SearchService {
        @PostConstruct
        private void searchAll() {
            search("a");
        }
    }

    abstract static class Template<T> {
        public T searchAll(T query) {
            return search(query);
        }

        public abstract T search(T query);
    }

    /**
     * A public subclass of a package-private generic class, so the compiler adds both visibility and generic bridge
     * methods.
     */
    public static class Bridged extends Template<String> {
        @Override
        @RateLimited(quota = "search", value = "1/day")
        public String search(String query) {
            return query;
        }
    }

    interface SearchApi {
        @RateLimited(quota = "search", value = "1/day")
        String search(String query);

        default String searchAll() {
            return search("a");
        }
    }

    static class ByDefaultMethod implements SearchApi {
        @Override
        public String search(String query) {
            return query;
        }
    }

    @RateLimited(quota = "search", value = "1/day")
    static class OverridingClassQuota {
        @RateLimited("5/day")
        public String searchAll() {
            return search("a");
        }

        public String search(String query) {
            return query;
        }
    }

    @Lazy
    static class LazyBean extends BySuper {}

    @ParameterizedTest
    @ValueSource(
            classes = {
                Direct.class,
                ThroughHelpers.class,
                InLambda.class,
                ByReference.class,
                InAnonymousClass.class,
                BySuper.class,
                ByAlias.class,
                UnderAnotherQuota.class,
                FromFallback.class,
                InPostConstruct.class,
                Bridged.class,
                ByDefaultMethod.class,
                OverridingClassQuota.class,
                LazyBean.class
            })
    void selfCallFailsStartupWithCallSiteAndFix(Class<?> bean) {
        assertThat(app.getStartupFailure(bean))
                .startsWith(bean.getName() + ".searchAll(")
                .containsPattern("it calls search\\(String\\) on 'this', in line \\d+ of ")
                .contains("quota 'search'", "'@Lazy " + bean.getSimpleName() + " self'");
    }

    @EnableAspectJAutoProxy(exposeProxy = true)
    static class ExposeProxyConfiguration {}

    static class ThroughProxy extends SearchService {
        @Lazy
        @Autowired
        ThroughProxy self;

        @Autowired
        ObjectProvider<ThroughProxy> provider;

        public String callInjectedProxy() {
            return self.search(toString());
        }

        public String callCurrentProxy() {
            return ((SearchService) AopContext.currentProxy()).search("a");
        }

        public String callProvidedProxy() {
            return provider.getObject().search("a");
        }

        public String callConditionalReceiver() {
            return (self == null ? this : self).search("a");
        }

        public String callReassignedReceiver() {
            SearchService target = this;
            for (int i = 0; i < 2; i++) {
                if (i == 1) {
                    return target.search("a");
                }
                target = self;
            }
            return "";
        }

        public String callInCatchBlock() {
            SearchService target = this;
            try {
                target = self;
                throw new IllegalStateException();
            } catch (IllegalStateException e) {
                return target.search("a");
            }
        }

        public List<String> callMethodReferences() {
            return List.of(self).stream()
                    .map(proxy -> proxy.search("a"))
                    .map(self::search)
                    .toList();
        }

        public String callOtherInstance(SearchService other) {
            return callHelper(this, other);
        }

        private static String callHelper(SearchService first, SearchService second) {
            return first.toString() + second.search("a");
        }

        /** The proxy cannot override a final method, so here {@code this} is the proxy. */
        public final String callFromFinalMethod() {
            return search("a");
        }
    }

    @Test
    void callsThroughProxyPassValidationAndAreLimited() {
        ThroughProxy bean = app.start(ThroughProxy.class, ExposeProxyConfiguration.class);
        bean.search("exhausts the limit of 1/day");

        catchRefusal(bean::callInjectedProxy);
        catchRefusal(bean::callCurrentProxy);
        catchRefusal(bean::callProvidedProxy);
        catchRefusal(bean::callConditionalReceiver);
        catchRefusal(bean::callReassignedReceiver);
        catchRefusal(bean::callInCatchBlock);
        catchRefusal(bean::callMethodReferences);
        catchRefusal(() -> bean.callOtherInstance(bean));
        catchRefusal(bean::callFromFinalMethod);
    }

    static class UnderTheSameQuota extends SearchService {
        @ConcurrencyQuota(quota = "search")
        public Supplier<String> searchAll() {
            return () -> callHelper();
        }

        @SuppressWarnings("InlineMeSuggester")
        @Deprecated
        private String callHelper() {
            return search("a");
        }

        private String callFromDeadCode() {
            return search("a");
        }

        @Override
        public String search(String query) {
            return query.isEmpty() ? super.search(query) : search("");
        }
    }

    static class Overloads implements Function<String, String> {
        @Override
        @RateLimited("1/day")
        public String apply(String query) {
            return apply(query, 1);
        }

        @RateLimited("1/day")
        public String apply(String query, int pages) {
            return query + pages;
        }
    }

    @RateLimited(value = "1/day", fallback = "getBusyResponse")
    static class ClassLevelQuota {
        ClassLevelQuota() {
            getName();
        }

        @PostConstruct
        void warmUp() {
            getName();
        }

        public String getName() {
            return "name";
        }

        public String getGreeting() {
            return getName();
        }

        String getBusyResponse() {
            return getName();
        }

        @Override
        public String toString() {
            return getName();
        }
    }

    static class Unlimited {
        @AgentPriority(agent = "a")
        public void callAsAgent() {}

        public void searchAll() {
            callAsAgent();
        }
    }

    static class OverrideWithoutSelfCall extends BySuper {
        @Override
        public String searchAll() {
            return "";
        }
    }

    static class OverrideConfiguration {
        @Bean
        BySuper search() {
            return new OverrideWithoutSelfCall();
        }
    }

    @ParameterizedTest
    @ValueSource(
            classes = {
                UnderTheSameQuota.class,
                Overloads.class,
                ClassLevelQuota.class,
                Unlimited.class,
                OverrideConfiguration.class
            })
    void acceptsSelfCallThatBypassesNoQuota(Class<?> bean) {
        assertThat(app.start(bean)).isNotNull();
    }

    @Test
    void acceptsSelfCallWhenRuleAppliesQuotaToCaller() {
        app.withProperties(
                "agent-quota.rules[0].quota=search",
                "agent-quota.rules[0].pointcut=execution(* *..*BySuper.searchAll())");
        BySuper bean = app.start(LazyBean.class);

        bean.searchAll();
        catchRefusal(bean::searchAll);
    }

    @Test
    void rejectsSelfCallToMethodLimitedByRule() {
        app.withProperties(
                "agent-quota.quotas.ruled.total.rate=1/s",
                "agent-quota.rules[0].quota=ruled",
                "agent-quota.rules[0].pointcut=execution(* *..*Unlimited.callAsAgent())");

        assertThat(app.getStartupFailure(Unlimited.class)).contains("it calls callAsAgent()", "quota 'ruled'");
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void skipsMissingOrUnreadableClassFile(boolean missing) throws Exception {
        ClassLoader loader = new OverridingClassLoader(getClass().getClassLoader()) {
            @Override
            public InputStream getResourceAsStream(String name) {
                return missing ? null : InputStream.nullInputStream();
            }
        };
        Class<?> isolatedClass = loader.loadClass(BySuper.class.getName());
        Method searchAllMethod = isolatedClass.getMethod("searchAll");

        assertThat(new CallGraph(isolatedClass).findCallSites(searchAllMethod, method -> true))
                .isEmpty();
        assertThat(new CallGraph(BySuper.class).findCallSites(BySuper.class.getMethod("searchAll"), method -> true))
                .hasSize(1);
    }

    /**
     * A wrong stack effect for any instruction causes a depth mismatch at a merge point or a stack underflow, and both
     * throw.
     */
    @ParameterizedTest
    @ValueSource(
            classes = {
                BigDecimal.class,
                Arrays.class,
                Math.class,
                ConcurrentHashMap.class,
                ForkJoinPool.class,
                Pattern.class,
                CancellableContinuationImpl.class
            })
    void tracksOperandStackThroughJdkAndKotlinClasses(Class<?> type) {
        assertThat(ClassBytecode.readClass(type.getName().replace('.', '/'), type)
                        .methods()
                        .values())
                .flatMap(code -> code.findCalls(BitSet.valueOf(new long[] {1}), false))
                .isNotEmpty();
    }
}
