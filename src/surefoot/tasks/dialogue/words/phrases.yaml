# Made-up turns, written by a model. They teach the acts and the domains that MultiWOZ's splits have few of, or none.
# A key is an act, with or without its domain. (a|b) is a choice, <name> is one of the parts, and {} is the value.
# The last phrase of each act is never learned from: it stands in where there is no held-out real turn to check with.
parts:
  want: (i need|i want|i'd like|i would like|i'm looking for|i am looking for|we need|we'd like|we are after|find me|can you find me|could you help me find|help me find|i'm trying to find|i am hoping to find|please find|show me|do you have|is there|can you recommend|got|looking for|need|i also need|i'm also looking for|now i need|i'm interested in)
  will: (i need to|i want to|i'd like to|i would like to|we need to|we want to|i have to|i'm hoping to|i plan to|i'll|we will|i must|need to|i would prefer to)
  must: (it should|it has to|it needs to|it must|i want it to|i'd like it to|i would prefer it to|the <thing> should|the <thing> needs to|make sure it will)
  ask: (what is|what's|whats|can i have|can i get|could i get|may i have|could you tell me|can you tell me|can you give me|give me|please send me|i need|i also need|i'd like|i would like to know|i just need|do you know|do you have|tell me|and|i'll need|let me know|could you confirm)
  the: (the|the|the|their|its|the <thing>'s|the <thing>)
  of: (||||please|as well|too|for that|for them|of the <thing>|for the <thing>|of that place|of this <thing>)
  it: (it|it|that|this one|the <thing>|that <thing>|this place)
  instead: (how about|what about|try|let's try|then|ok then|in that case|make it|make that|actually|sorry i meant|no ,|i said|could you try|change that to|let's go with|i'd prefer|preferably|maybe)
  whatever: (doesn't matter|does not matter|is not important|isn't an issue|makes no difference to me|is no concern|is up to you)
  book: (book it|please book it|can you book it|i'd like to book|make a reservation|reserve it|i need a booking|yes , book that|could you reserve it|let's book)
things:
  Attraction: (attraction|attraction|place|venue)
  Hotel: (hotel|hotel|place|place to stay|accommodation)
  Restaurant: (restaurant|restaurant|place|place to eat)
  Train: (train|train|journey|trip)
  Taxi: (taxi|taxi|cab|car|ride)
  Hospital: (hospital)
  Police: (police|police station|station)
slots:
  Area: (area|area|part of town|location|side of town)
  Arrive: (arrival time|arrival|time i arrive)
  Day: (day|date)
  Depart: (departure|departure point|starting point)
  Department: (department|ward)
  Dest: (destination)
  Food: (food|cuisine|type of food|kind of food)
  Internet: (internet|wifi)
  Leave: (departure time|time i leave|leaving time)
  Name: (name)
  Parking: (parking)
  People: (number of people)
  Price: (price|price range|cost)
  Stars: (stars|star rating|rating|number of stars)
  Stay: (length of stay|number of nights)
  Time: (time)
  Type: (type|kind|sort of place)
unknown:
  Attraction Name: [the london eye, madame tussauds, the grand arcade, hill fort gardens, st luke's chapel]
  Attraction Type: [zoo, casino, aquarium, castle, beach, library, market]
  Hotel Name: [the ritz, the hilton, premier inn, travelodge, the old rectory, riverside lodge]
  Restaurant Name: [burger king, kfc, subway, the ivy, luigi's, the red lion, golden dragon]
  Restaurant Food: [
    north indian, south indian, south african, north african, west african, eastern european, central asian, modern greek,
    modern english, latin american, middle eastern, southern italian, new zealand, greek, polish, russian, german, swedish,
    swiss, irish, scottish, welsh, persian, moroccan, cuban, brazilian, jamaican, peruvian, ethiopian, malaysian, kosher,
    halal, vegan, vegetarian, sushi, burgers, tapas, steak, barbecue, street, home style, fine dining, fusion, organic,
  ]
  Train Dest: [oxford, manchester, york, edinburgh, bristol temple meads, london, london, stansted, birmingham]
  Taxi Dest: [the airport, the train station, the hospital, the police station, 12 mill road, the market square]
acts:
  Inform Attraction none:
    - <want> (an attraction|some attractions|a tourist attraction|places to go|a place to visit|something to do|something fun to do|things to see|somewhere to visit|some sights) (|in town|in the city|while i am here)
    - (what is there to|what can i|what should we|where can i go and what can i) (do|see|visit) (here|in town|around here|while i'm in town)?
    - <will> (go sightseeing|see the sights|do some sightseeing|visit a few local attractions|see something interesting)
    - (i'm bored|we have a free afternoon|i am excited about my trip), (any ideas on where to go|what's worth seeing|what attractions are there)?
    - <want> information (on|about) (a particular attraction|an attraction|places to go)
    - any (tourist spots|landmarks) that a visitor should not miss?
  Inform Hotel none:
    - <want> (a place to stay|somewhere to stay|somewhere to sleep|a room|accommodation|lodging|a bed for the night|places to stay) (|in town|in the city|for my trip)
    - <want> (information on|information about|help with) (a hotel|hotels|a particular hotel|a place to stay)
    - where can (i|we) (stay|sleep|get a room|spend the night)?
    - <will> (book a room|find a place to stay|sort out lodging|stay overnight)
    - we have nowhere to (stay|sleep) yet
  Inform Restaurant none:
    - <want> (a restaurant|a place to eat|somewhere to eat|a place to dine|somewhere for dinner|somewhere for lunch|something to eat|a good meal|restaurants|a table) (|in town|in the city|tonight|this evening)
    - (i'm hungry|we are starving|i am getting hungry)(|, where can i eat|, any suggestions)
    - where can (i|we) (eat|have dinner|get lunch|get some food|dine)?
    - <will> (eat out|go out for dinner|book a table|find a restaurant|grab a bite)
    - <want> information (on|about) (a particular restaurant|a restaurant|local restaurants)
    - any good (eateries|spots for supper) nearby?
  Inform Train none:
    - <want> (a train|a train ticket|train times|the train schedule|information on trains|a rail connection|trains)
    - <will> (take a train|catch a train|book a train|travel by train|go by rail|get a train)
    - (can you help me|i need help) with (a train|trains|my train journey)?
    - what does the railway timetable look like?
  Inform Taxi none:
    - <want> (a taxi|a cab|a taxi|a ride|a car to pick me up|a lift)
    - <will> (book|order|get|call|take) a (taxi|cab) (||between the two places|to commute|to get around)
    - (can you|could you|please) (book|order|get|call|send) (me|us|) a (taxi|cab|car)
    - is there a (minicab|taxi) service that i could use?
  Inform Hospital none:
    - <want> (a hospital|the hospital|the nearest hospital|a hospital nearby|a doctor|medical help|medical attention|a local hospital|information on the hospital) (|in town|in the area|right away)
    - (i am hurt|i've been injured|i got injured|i feel sick|my friend is ill|i broke my arm|i cut myself|my child has a fever|i hurt my leg)(|, i need a hospital| and need a doctor|, where is the closest hospital|, is there a hospital near here)
    - <will> (get to|go to|find|visit|locate|contact) (a|the|the nearest) hospital
    - (is there a hospital|are there any hospitals|does this town have a hospital) (|in town|close by|around here)?
    - (someone has collapsed|i twisted my ankle), which hospital should we go to?
  Inform Police none:
    - <want> (the police|a police station|the police station|the nearest police station|the local police|a police officer|the cops|information on the police station) (|in town|right away)
    - (i was robbed|i've been robbed|i have just been mugged|someone stole my bag|my wallet was stolen|i was attacked|i had a car accident|i've been in a crash|somebody broke into my car|i was in a collision and the other driver is arguing|i am the victim of a crime)(||, please help| and need help|, i need the police|, what should i do|, can you help me)
    - <will> (report a crime|report a theft|call the police|contact the police|speak to the police|file a police report|get to the police station)
    - (help|emergency|please help)! (i've been robbed|call the police|a thief took my phone)
    - a pickpocket got my passport, who do i report that to?
  Inform Police Name:
    - <want> (|the) {}
    - (tell me about|i'm trying to reach|how do i contact) (|the) {}
    - is {} the right place to go?
  Inform Hospital Department:
    - <want> (the|a) {} (department|department|ward|unit|)
    - <want> a hospital (with|that has) (a|the|) {} (department|)
    - (does it have|do they have|does the hospital have|is there) (a|an|) {} (department|unit|)?
    - <must> have (a|the|) {} (department|)
    - (|the department is|<instead>) {} (|please)
    - put me through to {}
  Inform Name:
    - <want> (a|the) <thing> (called|named|by the name of) {}
    - (tell me about|what can you tell me about|do you know|have you heard of|i'm looking for|i need information on|i want details about|can you look up|i am trying to find|do you have anything on) (|the) {}
    - (it's called|the name is|its name is|the <thing> is called|<instead>|) {}
    - (a friend recommended|i have heard good things about|i was told to try|i'm interested in) {}
    - "{} (sounds good|is the one i want|please|will do)"
    - my guidebook mentions {}, is it listed?
  Inform Area:
    - <must> be (in|located in|somewhere in) the {} (||area|of town|part of town|side)
    - <want> (something|one|a <thing>|anything) in the {} (||area|of town|part of the city)
    - (<instead>|) (the|in the|) {} (||please|would be best|is fine)
    - <will> be (in|near|around) the {}
    - (somewhere|something|anywhere|preferably) {}
    - we are based in the {}, so keep it close
  Inform Price:
    - <must> be (|in the) {} (|price range)
    - <want> (something|a <thing> that is|one that's|somewhere) {} (||priced|in price)
    - <want> (a|an) {} (<thing>|one)
    - (<instead>|) (|something) {} (||please|is fine)
    - my wallet says {}
  Inform Restaurant Food:
    - <want> {} (food|food|cuisine|)
    - <want> (a|an) {} (restaurant|place)
    - <must> serve {} (food|dishes|)
    - (i feel like|i fancy|i'm in the mood for|we love|i'm craving|<instead>|<instead>|) {} (|food)
    - does anyone cook {} around here?
  Inform Attraction Type:
    - <want> (a|an|some|) {} (||to visit|attraction|type of attraction)
    - <will> (visit|see|go to|check out) (a|an|some) {}
    - (<instead>|are there any|any|) {}
    - <must> be (a|of the type|in the category) {}
    - the kids would enjoy a {}
  Inform Hotel Type:
    - <must> be (a|of the type) {}
    - (<instead>|i prefer|i'd rather have|it's got to be|i really want|) (a|) {} (||please|type)
    - <will> stay (in|at) a {}
    - only a {} will do
  Inform Hotel Stars:
    - <must> (have|be|be rated|have a rating of) {} (stars|star)
    - <want> (a|one with a) {} (star|- star) (|rating|place|one)
    - (<instead>|) {} (stars|star) (|please)
    - <must> have a star (rating|count|level) of {}
    - nothing other than {} stars
  Inform Hotel Internet yes:
    - <must> (have|include|offer|come with) (free|) (wifi|internet|wi-fi|internet access)
    - (i need|i want|we need|i'd like|with|i do need|i also need|and|yes , i need|i'm looking for one with) (free|) (wifi|internet|wi-fi)
    - (free|) (wifi|internet) (is a must|is important|please|would be great|is required)
    - i have to get online from my room
  Inform Hotel Internet no:
    - (i don't need|we do not need|no need for|i don't want|without|no|i won't be using) (free|the|any|) (wifi|internet)
    - (it|the <thing>) (need not|does not have to|doesn't need to|should not) (include|offer|have) (free|) (wifi|internet)
    - (wifi|internet) is not (needed|necessary|required)
    - i can do without wifi
  Inform Hotel Parking yes:
    - <must> (have|include|offer|come with) (free|) (parking|parking|a car park)
    - (i need|i want|we need|i'd like|with|i do need|i also need|and|yes , i need|i'm looking for one with) (free|) parking
    - (free|) parking (is a must|is important|please|would be great|is required)
    - (i'm driving|we have a car), so (i need somewhere to park|parking matters)
    - i have to leave my car somewhere for free
  Inform Hotel Parking no:
    - (i don't need|we do not need|no need for|i don't want|without|no|i won't be using) (free|the|any|) parking
    - (it|the <thing>) (need not|does not have to|doesn't need to|should not) (include|offer|have) (free|) parking
    - parking is not (needed|necessary|required)
    - i can do without parking
  Inform Day:
    - (on|for|<instead>|it's for|this|next|it will be on|the day is|) {} (||please)
    - <must> be (on|for) {}
    - (on|) {} (morning|afternoon|evening|night)
    - (<book>|i need it|we need it) (on|for) {}
    - "{} (works|suits me|is the day|would be good)"
    - put us down for {}
  Inform Train Day:
    - <will> (leave|travel|go|depart) (on|this|) {}
    - <must> (leave|run|depart) on {}
    - my journey is on {}
  Inform Hotel Day:
    - (starting|from|starting on|starting from|arriving|we arrive on|checking in on|beginning) {}
    - we get there on {}
  Inform People:
    - (<book>|it's|it will be|i need it|<instead>|) for {} (people|people|persons|guests|adults|of us|)
    - (there are|there will be|we are|we're) {} (of us|people|in my party|)
    - (a party of|a group of|the number of people is) {}
    - (<instead>|) {} (people|people|of us|)
    - our group numbers {}
  Inform Train People:
    - (i need|i'd like|book|get me|please book|can i have|) {} (tickets|seats|ticket)
    - "{} of us are travelling"
  Inform Restaurant People:
    - (<book>|book|i'd like|reserve|) (a|) table for {}
    - "{} of us are dining"
  Inform Hotel Stay:
    - (<book>|it's|it will be|i need it|<instead>|) for {} (nights|nights|days|night)
    - <will> (stay|be staying|be there) (for|) {} (nights|days)
    - (<instead>|) {} (nights|days)
    - our visit lasts {} nights
  Inform Restaurant Time:
    - (<book>|i need it|a table|<instead>|tonight|tomorrow|||) (at|at|for|at around) {}
    - <will> (eat|dine|come|be there|have the table) at {}
    - (the time is|<instead>) {}
    - expect us at {}
  Inform Leave:
    - <will> (leave|depart|set off|go|be picked up|head out) (after|at|at|no earlier than|sometime after|around|by) {}
    - <must> (leave|depart) (after|at) {}
    - (leaving|departing|<instead> leaving|anything|pick me up) (after|at) {}
    - (i can't leave|i won't be ready) (until|before) {}
    - my departure time is {}
    - i am only free to start out from {} onwards
  Inform Arrive:
    - <will> (arrive|get there|be there|get in|make it there) (by|by|before|at|no later than) {}
    - <must> (arrive|get there|get me there|get in) (by|before|at) {}
    - (arriving|<instead> arriving|getting in) (by|before|at) {}
    - (my arrival time is|by|no later than) {}
    - i can't be later than {} at the other end
  Inform Depart:
    - <will> (leave|depart|start|travel|be leaving|be departing|come) from {}
    - (from|leaving from|departing|leaving|out of|<instead> from|i'm at|i am starting at) {}
    - <must> (leave|depart) from {}
    - <want> a <thing> (from|leaving|out of|departing from) {}
    - my (departure point|starting point|departure site) is {}
    - my journey begins at {}
  Inform Taxi Depart:
    - (pick me up|pick us up|collect me|i want to be picked up|the taxi should get me) (at|from) {}
    - the driver will find me at {}
  Inform Dest:
    - <will> (go|get|travel|head|be going) to {}
    - (to|going to|heading to|<instead> to|i'm going to|take me to|bound for|into) {}
    - <must> (go to|arrive at|arrive in|take me to|drop me at) {}
    - <want> a <thing> (to|going to|for) {}
    - (my|the) destination is {}
    - my journey ends at {}
  Inform dontcare:
    - (the|) <slot> <whatever>
    - the <slot> (of|for) the <thing> <whatever>
    - (i don't care about|i do not care about|i don't mind|i'm not fussy about|i have no preference on|never mind|forget about|forget|ignore|i'm flexible on|i am not worried about) the <slot>
    - i (don't care|do not care|don't mind|have no preference) (about|regarding|on) (the|the|) <slot> (||for this <thing>|of my <thing>)
    - (any|whatever) <slot> (is fine|will do|works|is ok|)
    - as for the <thing>, i (don't care|do not mind) what the <slot> is
    - i'm easy as far as the <slot> goes
  Request Addr:
    - <ask> <the> (address|address|street address|exact address) <of>
    - (where is <it>|where exactly is <it>|how do i find <it>|what street is <it> on|address|address please)?
    - where would i find them on a map?
  Request Phone:
    - <ask> <the> (phone number|phone number|phone|number|telephone number|contact number|telephone) <of>
    - (how can i call them|how do i contact them|phone|phone number|number please|is there a number i can ring)?
    - what do i dial to reach them?
  Request Taxi Phone:
    - <ask> (the driver's number|a contact number for the driver|the phone number of the taxi)
    - how do i ring the driver?
  Request Post:
    - <ask> <the> (postcode|postcode|post code|postal code|zip code) <of>
    - (postcode|post code please|what postcode is <it> in)?
    - my satnav wants a postcode
  Request Area:
    - <ask> <the> (area|part of town) <of>
    - (what|which) (area|part of town|side of town|part of the city) is <it> (in|located in|)?
    - (where in town is <it>|in which area is <it> located|what neighbourhood is <it> in|area)?
    - whereabouts in the city is that?
  Request Price:
    - <ask> <the> (price range|price range|price|pricing) <of>
    - (how expensive is <it>|how pricey is <it>|what price range is <it> in|how much does <it> cost|how much is <it>|what are the prices like)?
    - will it cost me a lot?
  Request Type:
    - <ask> (the type|the <thing> type|the kind of <thing>|the category) <of>
    - what (type|kind|sort) of (<thing>|place) is (it|that|this)?
    - how would you classify it?
  Request Hotel Type:
    - is (it|that|this) a (hotel or a guesthouse|guesthouse or a hotel|hotel or guest house)?
    - which of the two kinds of lodging is it?
  Request Restaurant Food:
    - <ask> <the> (food type|type of food|cuisine|kind of food) <of>
    - what (food|kind of food|type of food|cuisine) (do they serve|does <it> serve|is it|do they have|is served there)?
    - what is on their menu?
  Request Attraction Fee:
    - <ask> <the> (entrance fee|entrance fee|admission fee|entry fee|fee|admission price|ticket price) <of>
    - (how much is it to get in|how much does it cost|is it free|is there an entrance fee|how much is admission|do they charge for entry|do they charge|how much is it)?
    - do i have to pay at the door?
  Request Hotel Stars:
    - <ask> <the> (star rating|rating|number of stars|stars|star) <of>
    - how many stars (does <it> have|is <it>|is it rated|do they have|)?
    - (what rating does <it> have|what is <it> rated|is it well rated)?
    - how highly is it rated?
  Request Hotel Internet:
    - (does <it> have|do they have|do they offer|is there|does <it> include|does it come with|has it got|will i have) (free|) (wifi|internet|wi-fi|internet access)?
    - (can you tell me|i need to know|could you check|i'd like to know) (if|whether) (it has|they have|they offer|there is) (free|) (wifi|internet)
    - is (wifi|the internet) (included|available|free)?
    - can guests get online there?
  Request Hotel Parking:
    - (does <it> have|do they have|do they offer|is there|does <it> include|does it come with|has it got|will i have) (free|) parking?
    - (can you tell me|i need to know|could you check|i'd like to know) (if|whether) (it has|they have|they offer|there is) (free|) parking
    - (is parking included|is parking available|is the parking free|can i park there)?
    - is there somewhere for guests to leave a car?
  Request Ref:
    - <ask> (the|a|my) (reference number|reference number|booking reference|confirmation number|reference) (|please|too)
    - what code do i quote when i turn up?
  Request Train Id:
    - <ask> (the|its) (train id|train id|id|train number|id of the train|train's id) (|please|too)
    - (which train is (it|that)|train id)?
    - how is that service numbered?
  Request Train Ticket:
    - <ask> (the|its) (price|ticket price|fare|cost|price of a ticket|cost per ticket) <of>
    - how much (is it|is a ticket|does it cost|will that be|are the tickets|is the fare)?
    - what will i pay for a seat?
  Request Train Time:
    - <ask> (the|its) (travel time|duration|journey time|total travel time|length of the trip) <of>
    - how long (is the journey|does it take|is the ride|will the trip take|is it)?
    - how many minutes will i be on board?
  Request Train Leave:
    - <ask> (the|its) (departure time|leaving time|time it leaves|time of departure) <of>
    - (when|what time) (does|will) <it> (leave|depart|go)?
    - when should i be on the platform?
  Request Train Arrive:
    - <ask> (the|its) (arrival time|time it arrives|time of arrival) <of>
    - (when|what time) (does|will) <it> (arrive|get in|get there)?
    - when do we pull in?
  Request Taxi Car:
    - <ask> (the car type|the type of car|the make of the car|the kind of car|the vehicle type) <of>
    - what (car|kind of car|type of car|vehicle) (is it|will it be|is coming|should i look for)?
    - how will i recognise the vehicle?
  greet:
    - (hi|hello|hey|hiya|good morning|good afternoon|good evening|hello there|hi there)(||!|, how are you|, can you help me)
    - (what can you do|help|who are you|what can you help with|can you help me|i need some help)
    - greetings
  thank:
    - (thanks|thank you|thx|cheers|great , thanks|thanks a lot|many thanks|perfect , thank you|ta)
    - much obliged
  bye:
    - (bye|goodbye|see you|bye bye|good night|that's all , bye|thanks , bye|see you later|i'm done)
    - farewell
  accept:
    - (yes|yeah|yep|sure|ok|okay|yes please|go ahead|please do|that's right|correct|sounds good|that works|fine|that will do|y)
    - (|yes ,|ok|great ,|sounds good ,) (book it|please book it|can you book it|i'd like to book it|make a reservation|reserve it|book that one|i'll take it|can i book|book it for me)
    - go on then
  decline:
    - (no|nope|no thanks|not now|not yet|not really|nah|n)
    - (|no ,|no thanks ,) (don't book it|no need to book|no booking needed|i don't want a reservation|i won't reserve just yet|i only want information|i'll book it myself later|a reservation is not necessary|i am not ready to book)
    - hold off on reserving for the time being
  any:
    - (i don't mind|i don't care|doesn't matter|it doesn't matter|no preference|whatever|any|anything|anywhere|any time|either|not fussed|anything is fine)
    - (you choose|you pick|surprise me|choose for me|whichever you recommend|any of them will do|what do you suggest|which is the best|the first one is fine|any of those is fine|pick your favourite)
    - i'll leave the choice to you
  other:
    - (anything else|something else|is there another one|are there any others|what else is there|show me another|any other options|another one please|what else do you have|got a different one|is there an earlier one|is there a later one|next one|any alternatives)?
    - (i don't like that one|not that one|i've been there already)(|, what else is there|, try another)
    - could you suggest a different option?
  nothing:
    - (what's the weather like|tell me a joke|what is the meaning of life|who won the match|i like turtles|how old are you|sing me a song|write me a poem|what is 2 plus 2|my cat is asleep|do you speak french|are you a robot|what time is it|i need a flight|where can i buy shoes|i want a haircut|play some music)
    - (asdf|qwerty uiop|lorem ipsum dolor sit amet|hmm|um|lol|blah blah|xyz|test|zzz|wait|huh|what|sdkjfh skdjf|select * from users|bonjour tout le monde)
    - is the moon made of cheese?
